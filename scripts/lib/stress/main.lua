-- The stress command: from arguments, through a run, to a result and an exit status.
local json = require("dkjson")
local gpu = require("gpualloc")
local tools = require("gpualloc_tools")
local diagnose = require("stress.diagnosis")
local parse = require("stress.options")
local report = require("stress.report")
local Run = require("stress.run")
local shrink = require("stress.shrink")
local text = require("text")

local PASSED <const>, DAMAGE <const>, BAD_USAGE <const>, NO_DEVICE <const>, BROKEN <const> = 0, 1, 2, 3, 4
local DEFAULT_MEMORY <const>, LEAST_MEMORY <const> = 256 << 20, 4096

---@param status integer
---@param message string?
local function stop(status, message)
  error({ status = status, message = message })
end

---@param options Options
---@param result Result
---@return table<string, string|integer> the settings that were made
local function start_device(options, result)
  local from_environment = (os.getenv("GPUALLOC_BACKEND") or "") ~= ""
  local settings = {
    backend = options.backend or not from_environment and (options.device and "cuda" or "auto") or nil,
    inject = options.inject,
    sim_seed = options.seed,
  }
  local backend, why, code = gpu.init(settings)
  if not backend then
    stop(code == "invalid_argument" and BAD_USAGE or NO_DEVICE, why)
  end
  result.backend, result.device_index, settings.backend = backend, options.device or 0, backend
  local selected, problem = pcall(gpu.select_device, result.device_index)
  if not selected then
    stop(NO_DEVICE, text.cause(problem))
  end
  result.device = gpu.devices()[result.device_index + 1].name
  return settings
end

---The simulated device keeps its contents in the host's memory, so it is taken to be at most half of that.
---@param options Options
---@param backend string
---@return integer
local function choose_memory(options, backend)
  local all = math.min(gpu.stats().limit_bytes, backend == "sim" and tools.host_memory() // 2 or math.maxinteger)
  local read, memory = pcall(gpu.size, options.memory or math.min(DEFAULT_MEMORY, all // 4), all)
  if not read then
    stop(BAD_USAGE, "--memory: " .. text.cause(memory))
  elseif memory < LEAST_MEMORY or memory > all then
    stop(
      BAD_USAGE,
      (
        "--memory: %s is not from %s to the %s that can be had"
      ):format(options.memory, text.size(LEAST_MEMORY), text.size(all))
    )
  end
  return memory
end

---@param options Options
---@param result Result
---@return string
local function repeating_command(options, result)
  local values = {
    { "seed", result.seed },
    { "ops", result.ops },
    { "memory", result.memory },
    { "streams", options.streams },
    { "scenario", options.scenario },
    { "backend", result.backend },
    { "device", options.device },
    { "inject", options.inject },
  }
  local words = { rawget(arg, "command") or ("lua5.4 " .. text.quote(arg[0])) } -- an installed copy has a name
  for _, pair in ipairs(values) do
    words[#words + 1] = pair[2] and ("--%s %s"):format(pair[1], text.quote(tostring(pair[2])))
  end
  return table.concat(words, " ")
end

---@param options Options
---@param result Result
local function stress(options, result)
  result.seed, result.scenario = options.seed, options.scenario
  local settings = start_device(options, result)
  result.memory = choose_memory(options, result.backend)
  tools.catch_interrupt()
  if not options.json then
    report.opening(result)
  end
  local run = Run.new({
    seed = options.seed,
    memory = result.memory,
    streams = options.streams,
    ops = options.ops,
    duration = options.duration,
    progress = not options.json and report.progress() or nil,
  })
  ---@type boolean, any
  local passed, failure = pcall(run.play, run, options.play)
  report.clear_progress()

  local machine = run.machine
  result.ops, result.seconds, result.interrupted = run.ops, tools.now() - run.started, tools.interrupted()
  result.bytes_verified, result.bytes_round_tripped = machine.bytes_verified, machine.bytes_round_tripped
  result.digest, result.command = ("%016x"):format(machine.digest), repeating_command(options, result)
  if type(failure) == "table" and failure.piece then
    local diagnosed, diagnosis = pcall(diagnose, run, failure)
    result.mismatch = diagnosed and diagnosis or nil
  end
  pcall(machine.clear, machine)
  result.peak_live_bytes, result.peak_reserved_bytes = machine.peak_live_bytes, machine.peak_reserved_bytes
  if passed then
    return
  elseif type(failure) ~= "table" or not failure.kind then
    local full = tostring(failure):find("out of %a+ memory")
    stop(BROKEN, full and text.cause(failure) .. "; try a smaller --memory" or tostring(failure))
  end
  result.repro = shrink.repro(shrink.minimise(run.log, failure, options.streams), settings, result.device_index)
  local file = options.repro or ("stress-repro-%d.lua"):format(options.seed)
  if result.repro and text.save(file, result.repro.script) then
    result.repro.file = file
  end
  stop(DAMAGE, failure.kind .. ": " .. failure.message)
end

---@param arguments string[]
---@return integer status
return function(arguments)
  ---@type Result
  local result = {
    ok = true,
    status = PASSED,
    host = tools.host_name(),
    backend = json.null,
    device = json.null,
    seed = json.null,
    digest = json.null,
    ops = 0,
    bytes_verified = 0,
  }
  local options, problem = parse(arguments)
  ---@type boolean, any
  local passed, outcome = false, { status = BAD_USAGE, message = problem }
  if options then
    passed, outcome = pcall(stress, options, result)
  end
  if not passed then
    outcome = type(outcome) == "table" and outcome or { status = BROKEN, message = tostring(outcome) }
    result.ok, result.status, result.error = false, outcome.status, outcome.message
  end
  if text.has(arguments, "--json") then
    local order = { "ok", "status", "error", "host", "backend", "device", "seed", "ops", "bytes_verified", "digest" }
    io.stdout:write(json.encode(result, { keyorder = order }) .. "\n")
  else
    report.closing(result)
  end
  return result.status
end
