local json = require("dkjson")
local unit = require("luaunit")
local text = require("text")

local support = { KINDS = { "device", "pinned", "host" }, ROOT = arg[0]:gsub("[^/]*$", "../..") }

support.LUA = text.quote(arg[-1])

function support.refuses(part, ...)
  unit.assertErrorMsgContains(part, ...)
end

function support.read(path)
  local file <close> = assert(io.open(path, "rb"))
  return file:read("a")
end

-- The file goes when the value is closed.
function support.scratch(content)
  local path = os.tmpname()
  assert(text.save(path, content or ""))
  return setmetatable({ path = path }, {
    __close = function()
      os.remove(path)
    end,
  })
end

function support.shell(command)
  local pipe = assert(io.popen("exec 2>&1; " .. command))
  local output = pipe:read("a")
  return output, select(3, pipe:close())
end

function support.command(name, arguments, before)
  return support.shell(
    ("%s %s %s/scripts/%s.lua %s"):format(before or "", support.LUA, text.quote(support.ROOT), name, arguments)
  )
end

function support.result(name, arguments, before)
  local output, status = support.command(name, arguments .. " --json 2>/dev/null", before)
  unit.assertEquals(select(2, output:gsub("\n", "")), 1, output)
  return json.decode(output), status
end

-- Runs code in a process of its own, for what can happen only once in one.
function support.apart(code, before)
  return support.shell(
    ("%s %s -e %s"):format(before or "", support.LUA, text.quote('local gpu = require("gpualloc"); ' .. code))
  )
end

return support
