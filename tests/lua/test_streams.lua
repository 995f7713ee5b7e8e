local gpu = require("gpualloc")
local unit = require("luaunit")
local support = require("support")
local equal, refuses = unit.assertEquals, support.refuses

local tests = {}

local function stalled()
  local stream = assert(gpu.stream())
  stream:stall(0.02)
  return stream
end

function tests.test_a_call_with_no_stream_sees_every_earlier_one()
  for _, kind in ipairs(support.KINDS) do
    local source, buffer = gpu.from("abcd"), gpu.zeros(4, { kind = kind })
    gpu.copy(buffer, source, { stream = stalled() })
    source:fill(0)
    equal({ buffer:view("u8")[1], buffer:read() }, { 97, "abcd" })
    equal(buffer:fill(66, { stream = stalled() }):clone():read(), "BBBB")
    equal(buffer:randomize(1, { stream = stalled() }):resize(1 << 20):read(0, 4), gpu.noise(4, 1))
  end
end

function tests.test_streams_follow_each_other_through_a_buffer()
  local slow, fast = stalled(), gpu.stream()
  local buffer = gpu.alloc(1000, { stream = slow }):fill(1, { stream = slow })
  local copy = buffer:slice(998):clone({ stream = fast, kind = "pinned" })
  buffer:fill(2, { stream = gpu.stream() })
  equal({ copy:read(), buffer:read(0, 1) }, { "\1\1", "\2" })
end

function tests.test_a_free_with_work_queued_harms_no_later_owner()
  for _, kind in ipairs(support.KINDS) do
    local slow = stalled()
    local witness, doomed = gpu.alloc(4096), gpu.alloc(4096, { kind = kind }):fill(1)
    gpu.copy(witness, doomed, { stream = slow })
    doomed:free()
    slow:close()
    local heir = gpu.zeros(4096, { kind = kind })
    equal({ witness:read(4095), heir:read(4095) }, { "\1", "\0" })
  end
end

function tests.test_a_closed_stream_raises()
  local stream, other <close> = gpu.stream(), stalled()
  stream:wait(other)
  stream:synchronize()
  equal(stream.device, 0)
  unit.assertStrContains(tostring(stream), "device 0")
  refuses("0 to 1 second", stream.stall, stream, 2)
  stream:close()
  refuses("closed", stream.synchronize, stream)
  refuses("closed", gpu.alloc, 1, { stream = stream })
  equal(select(3, gpu.stream({ device = 99 })), "no_device")
end

return tests
