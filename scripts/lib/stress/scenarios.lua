-- The built-in scenarios. Each plays one round, and is called until the run ends.
local KIB <const>, MIB <const> = 1 << 10, 1 << 20
local KINDS <const> = { "device", "device", "device", "device", "pinned", "host" }

-- Of the host's memory, whatever --memory says, and of one trip back to it.
local LARGEST_ON_HOST <const> = 64 * MIB

---@param run Run
---@param size integer
---@return Where
local function somewhere(run, size)
  local length = run:random(1, 3) == 1 and size or run:size(size)
  return { at = run:random(0, size - length), size = length, stream = run:stream() }
end

---Checks a range by a round trip, or its start where it is very long.
---@param run Run
---@param resident Resident
---@param where Where
local function bring_home(run, resident, where)
  run:verify(resident, { at = where.at, size = math.min(where.size, LARGEST_ON_HOST), home = true })
end

---@param run Run
---@param size integer
---@param spared Resident?
local function make_room(run, size, spared)
  while size > run:room() do
    local victim = run:pick(run.residents)
    if victim ~= spared then
      run:free(victim)
    end
  end
end

---A buffer of any kind, alignment and way of initialising.
---@param run Run
---@param size integer
local function arrive(run, size)
  local source, stream = run:pick(run.residents), run:stream()
  local init = run:pick({ "none", "zero", "noise", "noise", source })
  if init == source then
    size = math.min(size, source.size, run.memory - source.size)
  end
  make_room(run, size, init == source and source or nil)
  local resident = run:alloc({
    size = size,
    kind = size <= LARGEST_ON_HOST and run:pick(KINDS) or "device",
    align = run:random(1, 4) == 1 and 1 << run:random(0, 21) or nil,
    init = init,
    stream = stream,
  })
  if init == "none" then
    run:randomize(resident, { stream = stream })
  elseif run:random(1, 2) == 1 then
    bring_home(run, resident, { at = 0, size = size })
  end
end

---@param run Run
---@param to Resident
---@return Where
local function copy_into(run, to)
  local from = run:random(1, 8) == 1 and to or run:pick(run.residents)
  local size = run:random(1, 3) == 1 and math.min(to.size, from.size) or run:size(math.min(to.size, from.size))
  local where =
    { at = run:random(0, to.size - size), from = run:random(0, from.size - size), size = size, stream = run:stream() }
  run:copy(to, from, where)
  return where
end

---@param run Run
---@param resident Resident
local function change(run, resident)
  local way, where = run:random(1, 8), somewhere(run, resident.size)
  if way <= 2 then
    run:write(resident, where)
  elseif way == 3 then
    run:randomize(resident, where)
  elseif way == 4 then
    run:fill(resident, run:pick({ 0, run:random(1, 255) }), where)
  else
    where = copy_into(run, resident)
  end
  -- Otherwise the work stays queued, and a later check finds what became of it.
  if run:random(1, 2) == 1 then
    bring_home(run, resident, where)
  end
end

---@param run Run
---@param crowd integer the most buffers that may be live
---@param size integer for a new buffer, if one is made
local function traffic(run, crowd, size)
  local resident, dice = run:pick(run.residents), run:random(1, 100)
  if not resident or dice <= 30 and #run.residents < crowd then
    arrive(run, size)
  elseif dice <= 50 then
    run:free(resident)
  elseif dice <= 85 then
    change(run, resident)
  elseif dice <= 94 then
    run:verify(resident)
  elseif dice <= 97 then
    run:resize(resident, math.min(size, run:room(), resident.kind == "device" and size or LARGEST_ON_HOST))
  elseif dice <= 99 then
    run:stall(run:stream(), 0.0001)
  elseif run:random(1, 10) == 1 then
    run:trim(run:pick(KINDS))
  else
    run:synchronize(run:stream())
  end
end

---@type table<string, fun(run: Run)>
local scenarios = {}

function scenarios.mixed(run)
  local dice = run:random(1, 1000)
  if dice > 1 then
    traffic(run, 96, run:size(dice > 400 and 64 * KIB or dice > 50 and 8 * MIB or run.memory))
  else
    run:free(run:alloc({ size = run:room(), stream = run:stream() }))
  end
end

function scenarios.tiny(run)
  traffic(run, 4096, run:size(KIB))
end

function scenarios.huge(run)
  traffic(run, 6, run:random(run.memory // 16, run.memory))
end

---Fills the memory with a comb, takes out every other tooth, and asks for nearly all that they made together.
function scenarios.fragmentation(run)
  local teeth, freed = {}, 0
  local tooth = math.max(run.memory // run:random(16, 96), 1)
  while run:room() >= tooth do
    local stream = run:stream()
    teeth[#teeth + 1] = run:alloc({ size = run:random(tooth // 2 + 1, tooth), init = "none", stream = stream })
    run:randomize(teeth[#teeth], { stream = stream })
  end
  for i = 1, #teeth, 2 do
    freed = freed + teeth[i].size
    run:free(teeth[i])
  end
  local whole = run:alloc({ size = freed - freed // 16, stream = run:stream() })
  bring_home(run, whole, somewhere(run, whole.size))
  while #run.residents > 0 do
    run:free(run:pick(run.residents))
  end
end

---Runs a pool out of memory around live buffers, which must survive; and then it must serve again.
scenarios["out-of-memory"] = function(run)
  local limit = math.max(run.memory, 16 * MIB)
  run:limit(limit)
  for _ = 1, 4 do
    run:alloc({ size = run:size(run.memory // 16), stream = run:stream() })
  end
  run:exhaust(limit // run:random(2, 200), run:stream())
  local recovered = run:alloc({ size = run.memory // 4, stream = run:stream() })
  bring_home(run, recovered, somewhere(run, recovered.size))
  while #run.residents > 0 do
    run:free(run:pick(run.residents))
  end
end

---Frees a buffer that a stalled stream has yet to write and read, and at once asks for as much elsewhere.
function scenarios.races(run)
  local size, slow, kind = run:size(math.min(4 * MIB, run.memory // 3)), run:stream(), run:pick(KINDS)
  make_room(run, 3 * size)
  local doomed = run:alloc({ size = size, kind = kind, init = "none", stream = slow })
  local witness = run:alloc({ size = size, init = "none", stream = run:stream() })
  run:stall(slow, 0.0003)
  run:randomize(doomed, { stream = slow })
  run:copy(witness, doomed, { stream = slow })
  run:discard(doomed)
  local heir = run:alloc({ size = size, kind = kind, init = run:pick({ "zero", "noise" }), stream = run:stream() })
  bring_home(run, witness, { at = 0, size = size })
  run:verify(heir)
  while #run.residents > 32 do
    run:free(run:pick(run.residents))
  end
end

---Fills the memory and checks all of it, over and over, while a little of it turns over.
function scenarios.soak(run)
  local share = run.memory // 48 + 1
  while run:room() > 0 do
    local stream = run:stream()
    local size = math.min(run:room(), run:random(share // 2 + 1, share))
    run:randomize(run:alloc({ size = size, init = "none", stream = stream }), { stream = stream })
  end
  for _ = 1, 4 do
    for _, resident in ipairs(run.residents) do
      run:verify(resident)
    end
    local resident = run:pick(run.residents)
    local size = run:size(math.min(resident.size, 16 * MIB))
    local where = { at = run:random(0, resident.size - size), size = size, stream = run:stream() }
    run:write(resident, where)
    bring_home(run, resident, where)
  end
  run:free(run:pick(run.residents))
end

return scenarios
