-- What can be learned about a mismatch from the memory as it is now, and from the log.
local gpu = require("gpualloc")
local contents = require("stress.contents")
local steps = require("stress.steps")

local SHOWN_BYTES <const>, SHOWN_STEPS <const> = 16, 20

---@class Diagnosis
---@field buffer integer
---@field history string[]
---@field second_read_agrees boolean
---@field first_bad_offset integer? nil if the second read is right
---@field expected_bytes string?
---@field actual_bytes string?

---@param bytes string
---@param from integer
---@return string
local function hexadecimal(bytes, from)
  local shown = bytes:sub(from, from + SHOWN_BYTES - 1)
  return (" %02x"):rep(#shown):format(shown:byte(1, -1)):sub(2)
end

---@param log Step[]
---@param id integer
---@return string[]
local function history(log, id)
  local lines = {}
  for _, step in ipairs(log) do
    if step.id == id or step.source == id then
      lines[#lines + 1] = steps.print(step)
    end
  end
  if #lines <= SHOWN_STEPS then
    return lines
  end
  local ends = { lines[1], ("-- and %d more, then:"):format(#lines - SHOWN_STEPS) }
  return table.move(lines, #lines - SHOWN_STEPS + 2, #lines, 3, ends)
end

---@param run Run
---@param failure Failure
---@return Diagnosis
return function(run, failure)
  local id, piece = assert(failure.id), assert(failure.piece)
  local expected, actual = contents.bytes(piece), run.machine.stage.buffer[id]:read(piece.at, piece.size)
  ---@type Diagnosis
  local diagnosis = {
    buffer = id, history = history(run.log, id), second_read_agrees = gpu.hash(actual) == failure.found,
  }
  if actual ~= expected then
    local first = 1
    while actual:byte(first) == expected:byte(first) do
      first = first + 1
    end
    diagnosis.first_bad_offset = piece.at + first - 1
    diagnosis.expected_bytes, diagnosis.actual_bytes = hexadecimal(expected, first), hexadecimal(actual, first)
  end
  return diagnosis
end
