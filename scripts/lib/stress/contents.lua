-- What a buffer must hold, worked out from the operations alone. Nothing here reads the memory under test.
local gpu = require("gpualloc")
local tools = require("gpualloc_tools")

-- Checksums cover pieces, so that a partial write leaves most of them valid and the GPU has many to do at once.
local PIECE <const> = 2 << 20

---Endless bytes: the noise of a seed, one byte repeated, or with neither, bytes that nobody knows.
---@class Source
---@field seed integer?
---@field byte integer?
---@field hashes table<integer, integer> by offset and size

---@class Segment
---@field source Source
---@field offset integer in the source
---@field size integer

---@alias Contents Segment[]

---@class Piece: Segment
---@field at integer in the buffer

local contents = {}

---@param size integer
---@param source { seed: integer?, byte: integer? }
---@return Contents
function contents.of(size, source)
  return { { source = { seed = source.seed, byte = source.byte, hashes = {} }, offset = 0, size = size } }
end

---@param all Contents
---@param at integer
---@param size integer
---@param into Contents? what to append the part to
---@return Contents
function contents.part(all, at, size, into)
  into = into or {}
  local start = 0
  for _, segment in ipairs(all) do
    local from, to = math.max(at, start), math.min(at + size, start + segment.size)
    if from < to then
      into[#into + 1] = { source = segment.source, offset = segment.offset + from - start, size = to - from }
    end
    start = start + segment.size
  end
  return into
end

---@param all Contents
---@param at integer
---@param size integer
---@param new Contents
---@return Contents
function contents.replace(all, at, size, new)
  local result = contents.part(new, 0, size, contents.part(all, 0, at))
  return contents.part(all, at + size, math.maxinteger - at - size, result)
end

---@param piece Segment
---@return string
function contents.bytes(piece)
  local source = piece.source
  return source.seed and gpu.noise(piece.size, source.seed, piece.offset) or string.char(source.byte):rep(piece.size)
end

---@param source Source
---@param offset integer
---@param size integer
---@return integer
local function key(source, offset, size)
  return (source.seed and offset or 0) * 2 * PIECE + size
end

---Whole pieces of noise are worked out together, on all cores.
---@param source Source
---@param offset integer
---@param size integer
---@param left integer bytes from `offset` to the end of the segment
local function learn_hashes(source, offset, size, left)
  if not source.seed then
    source.hashes[key(source, offset, size)] = gpu.hash(contents.bytes({ source = source, offset = 0, size = size }))
    return
  end
  for i, hash in ipairs(tools.noise_hashes(source.seed, offset, size, size == PIECE and left // PIECE or 1)) do
    source.hashes[key(source, offset + (i - 1) * size, size)] = hash
  end
end

---The known pieces of a range, and the checksum that each must have.
---@param all Contents
---@param at integer
---@param size integer
---@return Piece[], integer[]
function contents.pieces(all, at, size)
  local pieces, hashes = {}, {}
  for _, segment in ipairs(contents.part(all, at, size)) do
    local source, offset, stop = segment.source, segment.offset, segment.offset + segment.size
    while (source.seed or source.byte) and offset < stop do
      local length = math.min(PIECE - offset % PIECE, stop - offset)
      local known = key(source, offset, length)
      if not source.hashes[known] then
        learn_hashes(source, offset, length, stop - offset)
      end
      pieces[#pieces + 1] = { source = source, offset = offset, size = length, at = at + offset - segment.offset }
      hashes[#pieces] = source.hashes[known]
      offset = offset + length
    end
    at = at + segment.size
  end
  return pieces, hashes
end

return contents
