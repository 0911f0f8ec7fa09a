-- Stands at the top of every script: the arguments, the clock and the names of keys.
-- ARGV[1] is the namespace, ARGV[2] the parameters as JSON. Entries follow as they are, since
-- cjson would change their numbers. docs/architecture.md says what each key holds.

local call, pcall_redis = redis.call, redis.pcall
local resque = ARGV[1] .. ':'
local own = resque .. 'bridge:v1:'
local params = cjson.decode(ARGV[2])

local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local DAY = 86400000
-- An unfinished job's record outlasts any sane backlog, yet goes if its queue is thrown away.
local TRACK_UNFINISHED, TRACK_FINISHED = 30 * DAY, DAY

local QUEUES, SCHEDULE, DELAYED, HOLDING = resque .. 'queues', own .. 'schedule', own .. 'delayed', own .. 'holding'
local function queue_key(queue) return resque .. 'queue:' .. queue end
local function due_key(queue) return own .. 'due:' .. queue end
local function job_key(id) return own .. 'job:' .. id end
local function route_key(kind, route) return own .. kind .. ':' .. route end

-- A held job's key is "<id> <attempt> <lapses> <claim>". It changes whenever the job changes
-- hands, so it is also the fence: whoever lost the lease holds a key that names nothing.
local function held_keys(queue)
  return own .. 'held:' .. queue, own .. 'leased:' .. queue, own .. 'waiting:' .. queue, own .. 'notes:' .. queue
end

-- tostring would round.
local function int(number) return string.format('%d', number) end

local function failed(reply) return type(reply) == 'table' and reply.err end

-- Wakes whoever waits on `topic`, in any process.
local function announce(topic)
  pcall_redis('XADD', own .. 'news', 'MAXLEN', '~', 1000, '*', 'topic', topic)
  call('PEXPIRE', own .. 'news', 60000)
end

-- The id of a tracked job, from the end of its entry.
local function tracked_id(entry)
  return string.sub(entry, -58, -40) == '"track":true,"id":"' and string.sub(entry, -39, -4)
end

local function end_tracking(id, state)
  local key = job_key(id)
  call('HSET', key, 'state', state)
  call('PEXPIRE', key, TRACK_FINISHED)
  if call('HDEL', key, 'watched') == 1 then announce('job:' .. id) end
end

-- Puts a job that was taken off its queue back on it.
local function requeue(queue, entry)
  call('RPUSH', queue_key(queue), entry)
  pcall_redis('SADD', QUEUES, queue)
  local id = tracked_id(entry)
  local state = id and call('HGET', job_key(id), 'state')
  if state and state ~= 'cancelled' then
    call('HSET', job_key(id), 'state', 'queued')
    call('HDEL', job_key(id), 'attempts', 'output')
    call('PEXPIRE', job_key(id), TRACK_UNFINISHED)
  end
end

local function all_paused()
  local value = pcall_redis('GET', resque .. 'pause-all-workers')
  return type(value) == 'string' and string.match(string.lower(value), '^%s*true%s*$') ~= nil
end

