local gpu = require("gpualloc")
local unit = require("luaunit")
local support = require("support")
local equal = unit.assertEquals

local tests = {}

local function stress(arguments, before)
  return support.result("stress", arguments, before)
end

for _, scenario in ipairs({ "mixed", "tiny", "huge", "fragmentation", "out-of-memory", "races", "soak" }) do
  tests["test_" .. scenario .. "_passes_with_the_simulated_devices_digest"] = function()
    local arguments = "--seed 7 --ops 800 --memory 24MiB --scenario " .. scenario
    local result, status = stress(arguments)
    equal({ result.error, status, result.ok, result.ops, result.backend }, { nil, 0, true, 800, gpu.backend() })
    unit.assertTrue(result.bytes_round_tripped > 0 and result.peak_live_bytes <= 24 << 20)
    equal(stress(arguments .. " --backend sim", "GPUALLOC_SIM_MEMORY=1GiB").digest, result.digest)
  end
end

function tests.test_a_run_prints_the_command_that_repeats_it()
  local output, status = support.command("stress", "--duration 0.3 --memory 0.1% --streams 0")
  equal(status, 0)
  local place = gpu.backend() == "sim" and "simulated device" or "the GPU"
  unit.assertStrContains(output:match("^[^\n]*"), place)
  unit.assertStrContains(output:match("[^\n]*\n$"), "PASSED.*" .. place, true)
  local again = support.shell(support.LUA .. output:match("repeat with  lua5.4([^\n]*)"))
  equal(again:match("digest +%x+"), assert(output:match("digest +%x+")))
  unit.assertNotEquals(stress("--ops 50 --seed 1").digest, stress("--ops 50 --seed 2").digest)
end

function tests.test_an_interrupt_gives_the_summary()
  local output, status = support.command("stress", "--duration 60", "timeout --preserve-status --foreground -s INT 3")
  equal(status, 0)
  unit.assertStrContains(output, "interrupted; so far PASSED")
end

function tests.test_a_users_scenario_runs_and_its_errors_are_its_own()
  equal(stress("--ops 60 --scenario " .. support.ROOT .. "/examples/scenario.lua").ok, true)
  for code, expected in pairs({
    ["return function(run) local b = run:alloc({ size = 9 }); run:free(b); run:verify(b) end"] = 4,
    ["return function() end"] = 4,
    ["return 1"] = 2,
    ["not lua"] = 2,
  }) do
    local file <close> = support.scratch(code)
    equal(select(2, stress("--scenario " .. file.path)), expected, code)
  end
end

function tests.test_bad_usage_and_missing_devices_have_their_statuses()
  for _, arguments in ipairs(
    {
      "--nonsense",
      "--ops -1",
      "--seed x",
      "--memory 0",
      "--memory 9TiB",
      "--memory lots",
      "--scenario none",
      "--inject none",
      "--duration nan",
    }
  ) do
    local result, status = stress(arguments)
    equal({ status, result.ok, type(result.error) }, { 2, false, "string" }, arguments)
  end
  equal(select(2, stress("", "GPUALLOC_LIMIT=lots")), 2)
  equal(select(2, stress("--device 99")), 3)
  equal(select(2, stress("--device 0", "GPUALLOC_BACKEND= CUDA_VISIBLE_DEVICES=")), 3)
  equal(select(2, support.command("stress", "--help")), 0)
end

function tests.test_each_fault_is_found_and_explained()
  local repro <close> = support.scratch()
  for _, fault in ipairs({ "bit-flip", "lost-copy", "overlap", "not-zeroed", "leak" }) do
    local output, status = support.command(
      "stress", ("--seed 3 --ops 20000 --inject %s --repro %s"):format(fault, repro.path)
    )
    equal(status, 1, output)
    unit.assertStrContains(output, fault == "leak" and "still allocated" or "first bad offset.*agrees.*history", true)
  end
end

function tests.test_a_trace_replays_with_the_same_peak()
  local trace <close> = support.scratch()
  for _, scenario in ipairs({ "mixed", "out-of-memory" }) do
    local recorded = stress("--ops 1500 --memory 16MiB --scenario " .. scenario, "GPUALLOC_TRACE=" .. trace.path)
    equal(support.result("replay", trace.path).peak_live_bytes, recorded.peak_live_bytes)
  end
end

function tests.test_guard_mode_finds_nothing_wrong()
  local output, status = support.command("stress", "--seed 5 --ops 1500 --memory 16MiB", "GPUALLOC_GUARD=1")
  equal(status, 0, output)
  unit.assertNotStrContains(output, "gpualloc:")
end

function tests.test_an_older_lua_hands_over()
  unit.skipIf(select(2, support.shell("command -v lua5.1")) ~= 0, "there is no lua5.1")
  local output, status = support.shell("lua5.1 " .. support.ROOT .. [[/scripts/stress.lua --scenario "it's \$x"]])
  equal(status, 2)
  unit.assertStrContains(output, "'it's $x'")
end

function tests.test_mpirun_gives_one_line_for_each_device()
  unit.skipIf(select(2, support.shell("command -v mpirun")) ~= 0 or gpu.backend() ~= "sim", "it needs mpirun")
  local recipe = support.read(support.ROOT .. "/docs/stress.md"):match("\n%$ (mpirun [^\n]*)")
  local output, status = support.shell(
    "export GPUALLOC_SIM_DEVICES=2 OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 "
      .. "OMPI_MCA_rmaps_base_oversubscribe=1; "
      .. recipe:gsub("%-N 8", "-N 2"):gsub(
        "gpualloc%-stress", support.LUA .. " " .. support.ROOT .. "/scripts/stress.lua"
      ):gsub("%-%-memory .-300", "--ops 50")
  )
  equal(status, 0, output)
  local seen = {}
  for line in output:gmatch("{[^\n]*") do
    local result = require("dkjson").decode(line)
    seen[result.device_index + 1] = result.ok
  end
  equal(seen, { true, true })
end

return tests
