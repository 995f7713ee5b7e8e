-- A scenario of your own: lua scripts/stress.lua --scenario examples/scenario.lua
-- It uploads a batch through pinned memory on one stream, and checks it on the device and back on the host.
---@param run Run
return function(run)
  local size, stream = run:size(4 << 20), run:stream()
  local staging = run:alloc({ size = size, kind = "pinned" })
  local batch = run:alloc({ size = size, init = "none", stream = stream })
  run:copy(batch, staging, { stream = stream })
  run:discard(staging)
  run:verify(batch, { home = true })
  run:free(batch)
end
