-- Sends the files 1.request, 2.request, ... of a folder in turn.
-- With a pause, it also holds each answer against the files 1.answer, 2.answer, ...

local requests, answers, sent, threads = {}, {}, 0, {}
wrong = 0

local function read(path)
  local file = assert(io.open(path, "rb"))
  local content = file:read("*a")
  file:close()
  return content
end

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  local folder, count, pause = args[1], tonumber(args[2]), tonumber(args[3])
  for index = 1, count do
    requests[index] = read(folder .. "/" .. index .. ".request")
    if pause then answers[read(folder .. "/" .. index .. ".answer")] = true end
  end
  if pause then
    delay = function() return math.random(0, 2 * pause) end
    response = function(status, headers, body)
      local right = status == 200 and answers[body] or status == 503 and headers["retry-after"]
      if not right then wrong = wrong + 1 end
    end
  end
end

function request()
  sent = sent + 1
  return requests[sent % #requests + 1]
end

function done(summary, latency)
  local errors = summary.errors
  io.write(string.format(
    '{"answers": %d, "seconds": %f, "refused": %d, "broken": %d, "wrong": %d, "p50": %f, "p99": %f}\n',
    summary.requests, summary.duration / 1e6, errors.status,
    errors.connect + errors.read + errors.write + errors.timeout, threads[1]:get("wrong"),
    latency:percentile(50) / 1e3, latency:percentile(99) / 1e3))
end
