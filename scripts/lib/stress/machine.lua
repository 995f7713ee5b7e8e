-- Performs steps on the allocator and on the model of its contents, and raises a Failure where they differ.
local gpu = require("gpualloc")
local contents = require("stress.contents")
local steps = require("stress.steps")

---@class Failure
---@field kind "mismatch"|"leak"|"corruption"
---@field message string
---@field id integer?
---@field piece Piece?
---@field expected integer?
---@field found integer?
---@field home boolean?

---@class Model
---@field size integer
---@field contents Contents

---@class Machine
---@field stage Stage
---@field models table<integer, Model>
---@field digest integer
---@field bytes_verified integer
---@field bytes_round_tripped integer
---@field live_bytes integer
---@field peak_live_bytes integer
---@field peak_reserved_bytes integer
---@field private baseline integer bytes that were live before this machine began
local Machine = {}
Machine.__index = Machine

local POOLS <const> = { "device", "pinned", "host", "limited" }
local CREATES <const> = { alloc = true, zeros = true, from = true, clone = true }

---@param streams integer
---@return Machine
function Machine.new(streams)
  local self = setmetatable({
    stage = steps.stage(streams),
    models = {},
    digest = 0,
    bytes_verified = 0,
    bytes_round_tripped = 0,
    live_bytes = 0,
    peak_live_bytes = 0,
    peak_reserved_bytes = 0,
  }, Machine)
  self.baseline = self:total("live_bytes")
  return self
end

---@param statistic string
---@return integer
function Machine:total(statistic)
  local sum = 0
  for _, name in ipairs(POOLS) do
    sum = sum + (self.stage.pool[name] and self.stage.pool[name]:stats()[statistic] or 0)
  end
  return sum
end

---Whether all that the step refers to exists, which in a shrunk run it may not.
---@param step Step
---@return boolean
function Machine:can_perform(step)
  local target, source = self.models[step.id], self.models[step.source]
  return (not step.id or CREATES[step.op] or target ~= nil and (not step.at or step.at + step.size <= target.size))
    and (not step.source or source ~= nil and step.from + step.size <= source.size)
    and (step.pool ~= "limited" and step.op ~= "exhaust" or self.stage.pool.limited ~= nil)
end

---@private
---@param step Step
function Machine:verify(step)
  local buffer = self.stage.buffer[step.id]
  local pieces, expected = contents.pieces(self.models[step.id].contents, step.at, step.size)
  local found = {}
  for i, piece in ipairs(pieces) do
    found[i] = step.home and gpu.hash(buffer:read(piece.at, piece.size)) or buffer:slice(piece.at, piece.size)
  end
  found = step.home and found or gpu.hash_many(found)
  for i, piece in ipairs(pieces) do
    self.digest = gpu.hash(string.pack("<i8", found[i]), self.digest)
    if found[i] ~= expected[i] then
      local message = ("buffer %d is damaged within %d bytes of offset %d"):format(step.id, piece.size, piece.at)
      error({
        kind = "mismatch",
        message = message,
        id = step.id,
        piece = piece,
        expected = expected[i],
        found = found[i],
        home = step.home,
      })
    end
    self.bytes_verified = self.bytes_verified + piece.size
    self.bytes_round_tripped = self.bytes_round_tripped + (step.home and piece.size or 0)
  end
end

---@private
---@param change integer
---@param passing integer bytes that were live as well, for a moment
function Machine:count(change, passing)
  self.live_bytes = self.live_bytes + change
  self.peak_live_bytes = math.max(self.peak_live_bytes, self.live_bytes + passing)
end

---@private
---@param step Step
---@return Contents
function Machine:written_by(step)
  if step.source then
    return contents.part(self.models[step.source].contents, step.from, step.size)
  end
  return contents.of(step.size, { seed = step.seed, byte = step.op == "zeros" and 0 or step.byte })
end

---@param step Step
function Machine:perform(step)
  local op, id, size = step.op, step.id or 0, step.size or 0
  if op == "verify" then
    self:verify(step)
    return
  end
  local model, buffer = self.models[id], self.stage.buffer[id]
  local address = op == "resize" and buffer.address
  self.stage.perform[op](step)
  if CREATES[op] then
    self.models[id] = { size = size, contents = self:written_by(step) }
    self:count(size, 0)
  elseif op == "free" then
    self.models[id], self.stage.buffer[id] = nil, nil
    self:count(-model.size, 0)
  elseif op == "resize" then
    self:count(size - model.size, buffer.address ~= address and model.size or 0)
    local grown = contents.replace(model.contents, model.size, size, contents.of(size, { byte = 0 }))
    model.size, model.contents = size, contents.part(grown, 0, size)
  elseif op == "exhaust" then
    self:count(0, self.stage.pool.ballast)
  elseif model then
    model.contents = contents.replace(model.contents, step.at, size, self:written_by(step))
  end
end

function Machine:check_books()
  local leaked = self:total("live_bytes") - self.baseline - self.live_bytes
  if leaked ~= 0 then
    error({ kind = "leak", message = ("%d bytes that were freed are still allocated"):format(leaked) })
  end
  for _, name in ipairs(POOLS) do
    if self.stage.pool[name] then
      local sound, why = self.stage.pool[name]:check()
      if not sound then
        error({ kind = "corruption", message = why })
      end
    end
  end
end

---Frees all, and gives what the pools hold even after a trim.
---@return integer
function Machine:clear()
  for id in pairs(self.models) do
    self:perform({ op = "free", id = id })
  end
  self.peak_reserved_bytes = self:total("peak_reserved_bytes")
  for _, name in ipairs(POOLS) do
    if self.stage.pool[name] then
      self.stage.pool[name]:trim()
    end
  end
  return self:total("reserved_bytes")
end

function Machine:finish()
  local held = self:clear()
  self:check_books()
  if held > 0 and self.baseline == 0 then
    error({ kind = "leak", message = ("the pools hold %d bytes with nothing allocated"):format(held) })
  end
end

return Machine
