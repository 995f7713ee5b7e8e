-- run.lua NAME [LUAUNIT OPTIONS]: runs test_NAME.lua on the back end that GPUALLOC_BACKEND names.
local here = arg[0]:match("^(.*)/") or "."
package.path = ("%s/?.lua;%s/../../scripts/lib/?.lua;"):format(here, here) .. package.path
local gpu = require("gpualloc")
local unit = require("luaunit")

local backend, why, code = gpu.backend()
if not backend then
  print("skipped: " .. why)
  os.exit(code == "no_device" and 77 or 1)
end

local tests = require("test_" .. arg[1])
function tests.tearDown()
  collectgarbage()
  collectgarbage()
  for _, kind in ipairs(require("support").KINDS) do
    unit.assertEquals(gpu.stats({ kind = kind }).live_blocks, 0)
    assert(gpu.default_pool({ kind = kind }):check())
  end
end

local runner = unit.LuaUnit.new()
runner:setOutputType("tap")
runner:runSuiteByInstances({ { arg[1], tests } }, table.unpack(arg, 2))
os.exit(runner.result.notSuccessCount == 0 and runner.result.runCount > 0, true)
