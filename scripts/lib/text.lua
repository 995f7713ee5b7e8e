-- Words and numbers for people and shells. Lua 5.1 must be able to read this file.
local text = {}

---@param word string
---@return string
function text.quote(word)
  return word:match("^[%w_./%%=+:,-]+$") or ("'" .. word:gsub("'", "'\\''") .. "'")
end

---@param bytes number
---@return string
function text.size(bytes)
  local units, unit = { "bytes", "KiB", "MiB", "GiB", "TiB", "PiB" }, 1
  while bytes >= 1024 and unit < #units do
    bytes, unit = bytes / 1024, unit + 1
  end
  return string.format(unit == 1 and "%.0f %s" or "%.2f %s", bytes, units[unit])
end

---What a Lua error says, without the place in a script and the argument that it names.
---@param problem any
---@return string
function text.cause(problem)
  local cause = tostring(problem):gsub("^[^\n]-:%d+: ", "")
  return cause:match("^bad argument #%d+ to '.-' %((.*)%)$") or cause
end

---@param words string[]
---@param wanted string
---@return boolean
function text.has(words, wanted)
  for _, word in ipairs(words) do
    if word == wanted then
      return true
    end
  end
  return false
end

---@param path string
---@param content string
---@return boolean saved, string? problem
function text.save(path, content)
  local file, problem = io.open(path, "w")
  if not file then
    return false, problem
  end
  local _, unwritten = file:write(content)
  local _, unflushed = file:close()
  problem = unwritten or unflushed
  return not problem, problem and path .. ": " .. tostring(problem)
end

return text
