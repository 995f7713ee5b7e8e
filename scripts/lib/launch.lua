-- Starts a command under Lua 5.4, with its modules in reach. Lua 5.1 must be able to read this file.

---@param shell { quote: fun(word: string): string }
---@param broken integer
---@return integer status
local function hand_over(shell, broken)
  local words = { "exec lua5.4 --" }
  for i = 0, #arg do
    words[#words + 1] = shell.quote(arg[i])
  end
  local result, how, status = os.execute(table.concat(words, " "))
  if type(result) == "number" then -- Lua 5.1 gives the raw wait status
    how = result % 128 == 0 and "exit" or "signal"
    status = how == "exit" and math.floor(result / 256) or result % 128
  end
  if how == "exit" and status == 127 then
    io.stderr:write("this command needs Lua 5.4: install the package lua5.4\n")
    return broken
  end
  return how == "exit" and status or 128 + (status or 0)
end

---@param here string the folder of the command
---@param main string a module that returns a function from arguments to an exit status
---@param broken integer the status for a failure of the command itself
return function(here, main, broken)
  package.path = here .. "/lib/?.lua;" .. package.path
  if _VERSION ~= "Lua 5.4" then
    os.exit(hand_over(require("text"), broken))
  end
  -- The checkout's own build comes before an installed one, unless the user has named another.
  local built = here .. "/../build/?.so"
  local named = os.getenv("LUA_CPATH_5_4") or os.getenv("LUA_CPATH")
  package.cpath = named and package.cpath .. ";" .. built or built .. ";" .. package.cpath
  local ran, outcome = pcall(function()
    return require(main)(arg)
  end)
  if not ran then
    local missing = tostring(outcome):match("module '(.-)' not found")
    local advice = missing and "cannot find the Lua module '" .. missing .. "': scripts/run.sh installs and builds all"
    io.stderr:write(advice or tostring(outcome), "\n")
  end
  os.exit(ran and outcome or broken, true)
end
