local unit = require("luaunit")
local support = require("support")

local tests = {}

local function peak_held(mode, code, before)
  local output, status = support.apart(
    ("collectgarbage(%q); local ring = {}; %s; print(gpu.stats().peak_reserved_bytes)"):format(mode, code), before
  )
  unit.assertEquals(status, 0, output)
  return tonumber(output)
end

local CHURN = "for i = 1, 100000 do ring[i % 8] = assert(gpu.alloc(1 << 20, options)) end"

for _, mode in ipairs({ "generational", "incremental" }) do
  tests["test_dropped_buffers_fit_a_limit_" .. mode] = function()
    unit.assertTrue(peak_held(mode, CHURN, "GPUALLOC_LIMIT=64MiB") <= 64 << 20)
  end

  tests["test_dropped_buffers_stay_bounded_" .. mode] = function()
    unit.assertTrue(peak_held(mode, CHURN) < 256 << 20)
    unit.assertTrue(peak_held(mode, "local options = { stream = gpu.stream() }; " .. CHURN) < 256 << 20)
  end

  tests["test_buffers_that_grew_old_go_too_" .. mode] = function()
    local code = 'for i = 1, 3000 do ring[i % 8] = assert(gpu.alloc(1 << 20)); collectgarbage("step") end'
    unit.assertTrue(peak_held(mode, code) < 256 << 20)
  end

  tests["test_a_large_heap_is_seldom_collected_" .. mode] = function()
    peak_held(mode, [[
      local heap, cycles = {}, 0
      for i = 1, 300000 do heap[i] = {} end
      local function watch() setmetatable({}, { __gc = function() cycles = cycles + 1; watch() end }) end
      watch()
      for i = 1, 10000 do ring[i % 8] = assert(gpu.alloc(1 << 20)) end
      assert(cycles < (collectgarbage("incremental") == "incremental" and 50 or 500), cycles)]])
  end
end

function tests.test_a_stopped_collector_runs_only_to_avoid_failure()
  local code = [[
    collectgarbage("stop")
    for i = 1, 2000 do assert(gpu.alloc(1 << 20)) end
    assert(not collectgarbage("isrunning"))]]
  unit.assertEquals(peak_held("incremental", code, "GPUALLOC_LIMIT=512MiB"), 512 << 20)
end

function tests.test_dropped_pools_and_streams_go_too()
  peak_held("generational", "for _ = 1, 300 do assert(assert(gpu.pool()):alloc('1GiB')); assert(gpu.stream()) end")
end

return tests
