-- The harness must find every planted fault, on every seed, and no other.
local unit = require("luaunit")
local support = require("support")
local equal = unit.assertEquals

local tests = {}

local SEEDS = 20

for _, fault in ipairs({ "bit-flip", "lost-copy", "overlap", "not-zeroed", "leak" }) do
  tests["test_" .. fault .. "_is_found_and_shrunk"] = function()
    for seed = 1, SEEDS do
      local repro <close> = support.scratch()
      local result, status = support.result(
        "stress", ("--seed %d --ops 20000 --memory 64MiB --inject %s --repro %s"):format(seed, fault, repro.path)
      )
      equal({ status, result.ok }, { 1, false }, seed)
      unit.assertTrue(result.repro.ops <= 10 or fault == "overlap", result.repro.script)
      unit.assertStrContains(support.shell(support.LUA .. " " .. repro.path), fault == "leak" and "leaked" or "damaged")
      local cured <close> = support.scratch((result.repro.script:gsub('inject = "[%a-]+", ', "")))
      equal({ support.shell(support.LUA .. " " .. cured.path) }, { "", 0 })
    end
  end
end

function tests.test_no_fault_is_found_without_one()
  for seed = 1, SEEDS do
    equal(select(2, support.result("stress", "--ops 2000 --memory 64MiB --seed " .. seed)), 0, seed)
  end
end

return tests
