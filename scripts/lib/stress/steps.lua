-- The steps that a run is made of. Each is a line of Lua with holes, which is compiled to run the step and
-- filled in to print it, so a script that reproduces a failure does exactly what the harness did.

---@class Step
---@field op string
---@field id integer? the buffer that it makes, changes or checks
---@field source integer? the buffer that it reads
---@field pool string?
---@field at integer?
---@field from integer?
---@field size integer?
---@field align integer?
---@field stream integer?
---@field seed integer?
---@field byte integer?
---@field home boolean? whether a check brings the bytes back to the host
---@field seconds number?

local PLACE <const> = "{ align = $align, stream = stream[$stream] }"
local ORDER <const> = "{ stream = stream[$stream] }"
local TARGET <const> = "buffer[$id]:slice($at, $size)"
local SOURCE <const> = "buffer[$source]:slice($from, $size)"

local lines = {
  alloc = "buffer[$id] = assert(pool[$pool]:alloc($size, " .. PLACE .. "))",
  zeros = "buffer[$id] = assert(pool[$pool]:zeros($size, " .. PLACE .. "))",
  from = "buffer[$id] = assert(pool[$pool]:from(gpu.noise($size, $seed), " .. PLACE .. "))",
  clone = "buffer[$id] = assert(pool[$pool]:from(" .. SOURCE .. ", " .. PLACE .. "))",
  write = "buffer[$id]:write(gpu.noise($size, $seed), $at, " .. ORDER .. ")",
  fill = TARGET .. ":fill($byte, " .. ORDER .. ")",
  randomize = TARGET .. ":randomize($seed, " .. ORDER .. ")",
  copy = "gpu.copy(" .. TARGET .. ", " .. SOURCE .. ", " .. ORDER .. ")",
  resize = "assert(buffer[$id]:resize($size))",
  verify = TARGET .. ":hash()",
  free = "buffer[$id]:free()",
  stall = "stream[$stream]:stall($seconds)",
  synchronize = "stream[$stream]:synchronize()",
  trim = "pool[$pool]:trim()",
  limit = "pool.limited = assert(gpu.pool({ limit = $size }))",
  exhaust = [[
do
  local ballast, taken, why, code = {}, nil, nil, nil
  repeat
    taken, why, code = pool.limited:alloc($size, { stream = stream[$stream] })
    ballast[#ballast + 1] = taken and taken:fill(0xee, { stream = stream[$stream] })
  until not taken
  assert(code == "out_of_memory", why)
  for i = 1, #ballast do ballast[i]:free() end
  pool.ballast = #ballast * $size
end]],
}

local steps = {}

---Makes what the lines refer to.
steps.preamble = [[
local buffer, stream, pool = {}, {}, {}
for i = 1, $streams do stream[i] = assert(gpu.stream()) end
for _, kind in ipairs({ "device", "pinned", "host" }) do pool[kind] = assert(gpu.default_pool({ kind = kind })) end]]

---@class Stage
---@field buffer table<integer, gpualloc.Buffer>
---@field stream gpualloc.Stream[]
---@field pool table<string, any>
---@field perform table<string, fun(step: Step)>

---@param streams integer
---@return Stage
function steps.stage(streams)
  local code = { "local gpu = ...", (steps.preamble:gsub("$streams", streams)), "local perform = {}" }
  for op, line in pairs(lines) do
    code[#code + 1] = ("function perform.%s(step) %s end"):format(op, line:gsub("$(%a+)", "step.%1"))
  end
  code[#code + 1] = "return { buffer = buffer, stream = stream, pool = pool, perform = perform }"
  return assert(load(table.concat(code, "\n"), "=step"))(require("gpualloc"))
end

---@param step Step
---@return string
function steps.print(step)
  local line = lines[step.op]:gsub("$(%a+)", function(field)
    return type(step[field]) == "string" and ("%q"):format(step[field]) or tostring(step[field])
  end)
  line = line:gsub("align = nil, ", ""):gsub(",? stream = stream%[nil%]", ""):gsub(", { }", "")
  return (line:gsub('pool%["(%a+)"%]', "pool.%1"))
end

return steps
