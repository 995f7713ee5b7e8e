-- A hostile script, steered by the fuzzer through host.choose. See lua.c.
-- luacheck: globals LATE
local gpu, host, has_budget, narrates = ...

local function choose(count)
  return host.choose(count) or 1
end

local function pick(list)
  return list[choose(#list)]
end

local SLOTS = 6
local objects = { buffer = {}, view = {}, pool = {}, stream = {} }
local SORTS = { "buffer", "view", "pool", "stream" }
local ODDITIES = {
  -1,
  0.5,
  0 / 0,
  1 / 0,
  2 ^ 53,
  2 ^ 63,
  math.maxinteger,
  math.mininteger,
  1 << 46,
  "",
  "x",
  "1\0",
  "4KiB",
  "200%",
  true,
  print,
}
local SIZES = { 0, 1, 7, 8, 64, 255, 256, 1000, 4096, 70000, 1 << 20, 3 << 20, "1KiB", 2.0 ^ 10 }

local makers = {}

local function make(sort)
  if choose(16) < 16 then
    return makers[sort]()
  end
  local way = choose(4)
  return way == 1 and pick(ODDITIES) or way == 2 and makers[pick(SORTS)]() or way == 3 and {} or nil
end

for sort, slots in pairs(objects) do
  makers[sort] = function()
    return slots[choose(SLOTS)]
  end
end
for sort, list in pairs({
  size = SIZES,
  number = { 0, 1, 2, 3, 100, 255 },
  kind = { "device", "pinned", "host" },
  element = { "i8", "u8", "i16", "u32", "i64", "u64", "f32", "f64" },
  align = { 1, 256, 4096, 1 << 21, 1 << 30 },
  device = { 0, 0, 1 },
  limit = { "2MiB", "8MiB", "50%" },
  ipc = { false, true },
}) do
  makers[sort] = function()
    return pick(list)
  end
end

function makers.data()
  return choose(2) == 1 and make("buffer") or ("a"):rep(pick({ 0, 1, 8, 64, 1000 }))
end

function makers.list()
  local sort, list = pick({ "number", "data" }), {}
  for i = 1, choose(5) - 1 do
    list[i] = make(sort)
  end
  return list
end

local function options_of(...)
  local keys = { ... }
  return function()
    local options = {}
    for _ = 2, choose(3) do
      local key = pick(keys)
      options[key] = make(key)
    end
    return next(options) and options or nil
  end
end
makers.place = options_of("kind", "stream", "stream", "align", "device")
makers.order = options_of("stream")
makers.home = options_of("kind", "device", "limit", "ipc")

local function method(name)
  return function(object, ...)
    return object[name](object, ...)
  end
end

local step

local function steps()
  for _ = 1, choose(3) do
    step()
  end
end

-- Each is a name, a function, the sort of its result, and the sorts of its arguments.
local calls = {
  { "alloc", gpu.alloc, "buffer", "size", "place" },
  { "zeros", gpu.zeros, "buffer", "size", "place" },
  { "from", gpu.from, "buffer", "data", "place" },
  { "copy", gpu.copy, false, "buffer", "data", "order" },
  { "hash", gpu.hash, false, "data", "number" },
  { "hash_many", gpu.hash_many, false, "list" },
  { "noise", gpu.noise, false, "size", "number", "size" },
  { "size", gpu.size, false, "limit", "size" },
  { "pool", gpu.pool, "pool", "home" },
  { "default_pool", gpu.default_pool, "pool", "home" },
  { "stats", gpu.stats, false, "home" },
  { "stream", gpu.stream, "stream", "home" },
  { "devices", gpu.devices, false },
  { "init", gpu.init, false, "home" },
  { "read", method("read"), false, "buffer", "size", "size" },
  { "write", method("write"), false, "buffer", "data", "size", "order" },
  { "fill", method("fill"), false, "buffer", "number", "order" },
  { "randomize", method("randomize"), false, "buffer", "number", "order" },
  { "slice", method("slice"), "buffer", "buffer", "size", "size" },
  { "view", method("view"), "view", "buffer", "element" },
  { "clone", method("clone"), "buffer", "buffer", "place" },
  { "resize", method("resize"), false, "buffer", "size" },
  { "free", method("free"), false, "buffer" },
  { "totable", method("totable"), false, "view", "number", "number" },
  { "fromtable", method("fromtable"), false, "view", "list", "number" },
  { "pool:alloc", method("alloc"), "buffer", "pool", "size", "order" },
  { "pool:from", method("from"), "buffer", "pool", "data", "order" },
  { "trim", method("trim"), false, "pool", "size" },
  { "reserve", method("reserve"), false, "pool", "size" },
  { "blocks", method("blocks"), false, "pool" },
  { "pool:close", method("close"), false, "pool" },
  { "synchronize", method("synchronize"), false, "stream" },
  { "wait", method("wait"), false, "stream", "stream" },
  { "stall", method("stall"), false, "stream", "number" },
  { "stream:close", method("close"), false, "stream" },
  { "host.use", host.use, false, "buffer" },
  { "host.take", host.take, false, "buffer" },
  { "host.keep", host.keep, false, "buffer" },
  { "host.fetch", host.fetch, "buffer" },
  { "host.lend", host.lend, "buffer" },
  { "host.stream", host.stream, "stream" },
  { "host.starve", host.starve, false },
  { "get", function(view, index) return view[index], #view end, false, "view", "number" },
  { "set", function(view, index, value) view[index] = value end, false, "view", "number", "number" },
  { "describe", function(x) return tostring(x), x.kind, x.device, x.address, x.capacity end, false, "buffer" },
  { "close", function(object) local _ <close> = object end, false, "view" },
  { "forget", function() objects[pick(SORTS)][choose(SLOTS)] = nil end, false },
  {
    "collect",
    function() collectgarbage(pick({ "collect", "step", "generational", "incremental", "stop", "restart" })) end,
    false,
  },
  { "collect eagerly", function() collectgarbage("incremental", 1, 1000, 10) end, false },
  { "finaliser", function(held)
    setmetatable({}, { __gc = function() objects.buffer[1] = held; steps() end })
  end, false, "buffer" },
  { "late finaliser", function() LATE[1] = steps end, false },
  { "coroutine", function(object)
    local thread = coroutine.create(function() local _ <close> = object; steps(); coroutine.yield() end)
    coroutine.resume(thread)
    return choose(2) == 1 and coroutine.close(thread)
  end, false, "buffer" },
  { "check", function(pool)
    local sound, why, code = pool:check()
    return sound or code == "corrupted" and host.broken(why)
  end, false, "pool" },
}

-- The simulated device fills new memory with noise, so bytes that were never written would show.
local function check_new(name, buffer)
  local must_be_zero = name == "zeros" or has_budget and (name == "alloc" or name == "pool:alloc")
  local read, bytes = pcall(method("read"), buffer, 0, 8)
  if must_be_zero and read and bytes:find("[^\0]") then
    host.broken("new memory is not zeroed")
  end
end

local depth, steps_taken = 0, 0

function step()
  local call, arguments, words = pick(calls), {}, {}
  for i = 4, #call do
    arguments[i - 3] = make(call[i])
    words[i - 3] = narrates and tostring(arguments[i - 3]) or nil
  end
  host.say(narrates and ("  "):rep(depth) .. call[1] .. "(" .. table.concat(words, ", ") .. ")" or "")
  if depth < 4 then
    depth, steps_taken = depth + 1, steps_taken + 1
    local before = steps_taken
    local done, result = pcall(call[2], table.unpack(arguments, 1, #call - 3))
    depth = depth - 1
    if done and call[3] and result then
      objects[call[3]][choose(SLOTS)] = result
      if before == steps_taken and call[3] == "buffer" then
        check_new(call[1], result)
      end
    end
  end
end

-- The rest of the input goes to finalisers, and to a new state.
while (host.choose(256) or 256) < 256 do
  pcall(step)
end
