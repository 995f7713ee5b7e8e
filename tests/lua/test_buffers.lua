local gpu = require("gpualloc")
local unit = require("luaunit")
local support = require("support")
local equal, refuses = unit.assertEquals, support.refuses

local tests = {}

function tests.test_every_kind_starts_as_asked()
  for _, kind in ipairs(support.KINDS) do
    gpu.alloc(1000, { kind = kind }):fill(1):free()
    local zeros <close> = assert(gpu.zeros(1000, { kind = kind, align = 8192 }))
    local text <close> = assert(gpu.from("hello\0world", { kind = kind }))
    equal({ #zeros, zeros.kind, zeros.capacity, zeros.address % 8192, zeros.device }, { 1000, kind, 1024, 0, 0 })
    equal(zeros:read(), ("\0"):rep(1000))
    equal(gpu.from(text:slice(4, 3)):read(), "o\0w")
  end
end

function tests.test_sizes_are_integers_whole_floats_or_text()
  equal({ #gpu.alloc(2 ^ 10), #gpu.alloc("1.5KiB"), gpu.size("25%", 400), gpu.size(7) }, { 1024, 1536, 100, 7 })
  for _, bad in ipairs({ -1, 0.5, 0 / 0, 2 ^ 63, "lots", "1\0", "50%", true, {} }) do
    refuses("bad argument #1", gpu.alloc, bad)
  end
end

function tests.test_creation_fails_softly()
  local buffer, message, code = gpu.alloc(math.maxinteger)
  equal({ buffer, code }, { nil, "out_of_memory" })
  unit.assertStrContains(message, "out of memory")
  equal(select(3, gpu.zeros(1, { device = 99 })), "no_device")
end

function tests.test_bad_options_raise()
  refuses("unknown option 'knid'", gpu.alloc, 1, { knid = "host" })
  refuses("unknown option 'limit'", gpu.alloc, 1, { limit = 1 })
  refuses("unknown option '1'", gpu.alloc, 1, { "pinned" })
  refuses("option 'kind'", gpu.alloc, 1, { kind = "managed" })
  refuses("power of two", gpu.alloc, 1, { align = 3 })
  refuses("not a stream", gpu.alloc, 1, { stream = 0 })
  refuses("table expected", gpu.alloc, 1, "pinned")
end

function tests.test_an_empty_buffer_works_like_any_other()
  local empty <close> = assert(gpu.from("", { kind = "pinned" }))
  equal({ #empty, empty.address, empty:fill(1):randomize(1):read(), empty:hash() }, { 0, 0, "", gpu.hash("") })
  equal({ empty:clone().kind, empty:resize(2):read(), empty.kind }, { "pinned", "\0\0", "pinned" })
  equal(#empty:resize(0), 0)
end

function tests.test_ranges_count_from_zero_and_are_checked()
  local buffer <close> = gpu.zeros(20):write("abc", 17)
  equal({ buffer:read(17), buffer:read(18, 1), buffer:read(20) }, { "abc", "b", "" })
  refuses("out of bounds", buffer.write, buffer, "abcd", 17)
  refuses("out of bounds", buffer.read, buffer, 21)
  refuses("out of bounds", buffer.slice, buffer, math.maxinteger, math.maxinteger)
  refuses("not a byte", buffer.fill, buffer, 256)
  refuses("string or buffer", buffer.write, buffer, 12)
  equal(buffer:read(17), "abc")
end

function tests.test_copies_go_between_any_kinds_and_may_overlap()
  local noise = gpu.noise(3 << 20, 5)
  for _, from in ipairs(support.KINDS) do
    for _, to in ipairs(support.KINDS) do
      equal(
        gpu.hash(gpu.copy(gpu.alloc(#noise, { kind = to }), gpu.from(noise, { kind = from })):read()), gpu.hash(noise)
      )
    end
    local buffer <close> = gpu.from("abcdef", { kind = from })
    gpu.copy(buffer:slice(1, 4), buffer:slice(0, 4))
    equal(buffer:read(), "aabcdf")
    refuses("sizes differ", gpu.copy, buffer, buffer:slice(1))
  end
end

function tests.test_a_large_string_comes_back_whole()
  local buffer <close> = gpu.alloc((40 << 20) + 3):randomize(9)
  equal(gpu.hash(buffer:read()), gpu.hash(gpu.noise(#buffer, 9)))
end

function tests.test_hashes_are_xxh3()
  equal({ gpu.hash(""), gpu.hash("a") }, { 0x2d06800538d394c2, 0xe6c632b61e964e1f })
  local noise, buffer = gpu.noise(100000, 42), gpu.alloc(100000):randomize(42)
  equal({ buffer:hash(), buffer:hash(-7) }, { gpu.hash(noise), gpu.hash(noise, -7) })
  equal(gpu.hash_many({ buffer:slice(3, 500), "text" }, 1), { gpu.hash(gpu.noise(500, 42, 3), 1), gpu.hash("text", 1) })
end

function tests.test_a_freed_buffer_raises()
  local buffer = gpu.alloc(8)
  local slice = buffer:slice(2)
  unit.assertStrMatches(tostring(buffer), "gpualloc.buffer %(8 bytes of device memory at 0x%x+, device 0%)")
  buffer:free()
  buffer:free()
  equal({ tostring(buffer), tostring(slice) }, { "gpualloc.buffer (freed)", "gpualloc.slice (freed)" })
  for _, method in ipairs({ "read", "hash", "clone", "slice", "resize", "fill" }) do
    refuses("freed", buffer[method], buffer, method == "fill" and 1 or nil)
  end
  refuses("freed", function()
    return #buffer
  end)
  refuses("freed", function()
    return buffer.kind
  end)
  refuses("range is gone", slice.read, slice)
end

function tests.test_a_slice_keeps_its_buffer_and_follows_it()
  local slice = gpu.from("0123456789"):slice(2, 6):slice(1, 2)
  collectgarbage()
  equal({ slice:read(), slice.capacity }, { "34", 2 })
  local buffer <close> = gpu.from("0123456789")
  local _ <close> = gpu.alloc(1)
  local head, tail = buffer:slice(0, 2), buffer:slice(8)
  equal(buffer:resize(1 << 20) and tail:read(), "89")
  equal(buffer:resize(9) and head:read(), "01")
  refuses("range is gone", tail.read, tail)
  head:free()
  equal(#buffer, 9)
end

function tests.test_resize_keeps_the_prefix_and_zeroes_the_tail()
  local pool <close> = gpu.pool()
  local buffer <close> = pool:alloc(5000):fill(7)
  local address = buffer.address
  equal(buffer:resize(4999):resize(9000):read(4998, 3), "\7\0\0")
  equal({ buffer.address, pool:stats().live_bytes }, { address, 9000 })
  equal(select(3, buffer:resize(1 << 45)), "out_of_memory")
  equal({ #buffer, buffer:read(0, 1) }, { 9000, "\7" })
end

function tests.test_a_clone_is_deep_and_alike()
  local pool <close> = gpu.pool({ kind = "pinned" })
  local original <close> = pool:from("abc", { align = 1 << 16 })
  local clone <close> = original:clone()
  original:fill(0)
  equal({ clone:read(), clone.address % (1 << 16), pool:stats().live_blocks }, { "abc", 0, 2 })
  equal(clone:clone({ kind = "device" }).kind, "device")
end

function tests.test_a_finaliser_that_frees_in_mid_call_causes_only_an_error()
  for size = 1100, 1400 do
    local buffer = gpu.zeros(size)
    setmetatable({}, {
      __gc = function()
        buffer:free()
      end,
    })
    -- Only the reads allocate, so the finaliser runs inside one of them.
    repeat
      local read, bytes = pcall(buffer.read, buffer)
      assert(read and not bytes:find("[^\0]") or bytes:find("freed"))
    until not read
  end
end

function tests.test_init_agrees_or_raises()
  equal(gpu.init({ backend = "auto" }), gpu.backend())
  refuses("already started", gpu.init, { limit = "1GiB" })
  refuses("no setting named 'bakend'", gpu.init, { bakend = "sim" })
  refuses("settings have names", gpu.init, { "sim" })
  local code = 'pcall(gpu.init, { limit = 2^22, threads = "many", ipc = true }); print(gpu.stats().limit_bytes > 2^22)'
  equal(support.apart(code), "true\n")
  equal(support.apart("gpu.init({ limit = 2^22 }); print(gpu.stats().limit_bytes)"), "4194304\n")
end

function tests.test_devices_are_listed_and_kept_apart()
  equal(gpu.devices()[1].index, 0)
  equal(gpu.devices()[1].total_bytes, gpu.stats().limit_bytes)
  local output = support.apart([[
    gpu.init({ backend = "sim", sim_devices = 2 })
    local far = gpu.from("far", { device = 1 })
    print(#gpu.devices(), far:clone().device, far:clone({ device = 0 }):read(), gpu.stats({ device = 1 }).live_blocks)
    print(pcall(far.fill, far, 0, { stream = gpu.stream() }))
    gpu.select_device(1)
    print(gpu.alloc(1).device)]])
  equal(output, "2\t1\tfar\t2\nfalse\tthe buffer is on device 1 and the stream on device 0\n1\n")
end

function tests.test_guard_mode_names_the_line_that_leaked()
  local output = support.apart(
    "\nkept = gpu.alloc(123); print(gpu.default_pool():blocks()[1].tag); os.exit()", "GPUALLOC_GUARD=1"
  )
  unit.assertStrContains(output, "(command line):2\n")
  unit.assertStrContains(output, "123 bytes at 0x%x+ %(%(command line%):2%)", true)
end

return tests
