#!lua
-- Writes the jobs of many requests.
-- Takes: writer and number (together they name this write), limit (a queue's greatest length), and
--   groups of {atomic, runs}. A run is the next `count` entries, all for `queue`; one with
--   options has a single entry.
-- Returns: JSON, [position, verdict, …], for each entry that was not written. A verdict is "full",
--   "wrong-type", "conflict", or the id of the earlier job that this one repeats.

local memo = own .. 'write:' .. params.writer
local MEMO_LIFE = 3600000
local last = call('HMGET', memo, 'number', 'reply')
if last[1] and tonumber(last[1]) >= params.number then
  -- Sent again after a lost reply. The write gives WAIT something to confirm.
  call('PEXPIRE', memo, MEMO_LIFE)
  return last[2]
end

local verdicts, lengths, retrying, earliest = {}, {}, {}, {}

local function refuse(position, verdict)
  verdicts[#verdicts + 1] = position - 3
  verdicts[#verdicts + 1] = verdict
end

local function scheduler_place(run)
  local second = int(math.ceil(run.later / 1000))
  return second, string.sub(ARGV[run.first], 1, -2) .. ',"queue":"' .. run.queue .. '"}'
end

local types = {}

local function can_be(kind, key)
  types[key] = types[key] or call('TYPE', key).ok
  return types[key] == kind or types[key] == 'none'
end

-- An error halfway would fail other callers' jobs too, so every key is checked first.
local function writable(run)
  if not can_be('list', queue_key(run.queue)) then return false end
  if not run.later then return true end
  if not can_be('zset', due_key(run.queue)) then return false end
  if not run.scheduler then return can_be('hash', DELAYED) and can_be('zset', SCHEDULE) end
  local second, item = scheduler_place(run)
  return can_be('list', resque .. 'delayed:' .. second) and can_be('set', resque .. 'timestamps:' .. item)
    and can_be('zset', resque .. 'delayed_queue_schedule')
end

-- How many more jobs the queue takes, or nil if one of its keys has the wrong type.
local function room(run)
  if not writable(run) then return nil end
  if not params.limit then return math.huge end
  lengths[run.queue] = lengths[run.queue] or call('LLEN', queue_key(run.queue))
  -- Jobs that wait for a retry count, or a failing target would lift the limit.
  local _, _, waiting = held_keys(run.queue)
  retrying[run.queue] = retrying[run.queue] or can_be('zset', waiting) and call('ZCARD', waiting) or 0
  return params.limit - lengths[run.queue] - retrying[run.queue] - (run.later and call('ZCARD', due_key(run.queue)) or 0)
end

-- Sets how many of the run's entries to write. Returns false if it refused any.
local function check(run, added, keys)
  run.take = 0
  run.later = run.at or run.delay and now + run.delay
  if run.later and run.later <= now then run.later = nil end
  if run.key then
    run.key = own .. 'once:' .. run.key
    local seen = keys[run.key] or call('GET', run.key)
    if seen then
      local same = string.sub(seen, 1, #run.digest) == run.digest
      refuse(run.first, same and string.sub(seen, #run.digest + 1) or 'conflict')
      return same
    end
  end
  local free = room(run)
  local already = added[run.queue] or 0
  run.take = free and math.max(0, math.min(run.count, free - already)) or 0
  added[run.queue] = already + run.take
  for position = run.first + run.take, run.first + run.count - 1 do
    refuse(position, free and 'full' or 'wrong-type')
  end
  if run.key and run.take > 0 then keys[run.key] = run.digest .. run.id end
  return run.take == run.count
end

local function delay_for_scheduler(run)
  local second, item = scheduler_place(run)
  call('RPUSH', resque .. 'delayed:' .. second, item)
  call('SADD', resque .. 'timestamps:' .. item, 'delayed:' .. second)
  call('ZADD', resque .. 'delayed_queue_schedule', second, second)
end

local pushed = {}

local function write(run)
  local queue = run.queue
  if not run.later then
    lengths[queue] = call('RPUSH', queue_key(queue), unpack(ARGV, run.first, run.first + run.take - 1))
    if not pushed[queue] then pushed[queue] = pcall_redis('SADD', QUEUES, queue) end
  elseif run.scheduler then
    delay_for_scheduler(run)
  else
    call('HSET', DELAYED, run.id, queue .. ' ' .. run.owner .. ' ' .. ARGV[run.first])
    call('ZADD', due_key(queue), int(run.later), run.id)
    earliest[queue] = math.min(earliest[queue] or run.later, run.later)
  end
  if run.key then call('SET', run.key, run.digest .. run.id, 'PX', run.window) end
  if run.track then
    call('HSET', job_key(run.id), 'state', 'queued', 'queue', queue, 'owner', run.owner)
    call('PEXPIREAT', job_key(run.id), int((run.later or now) + TRACK_UNFINISHED))
  end
end

local position = 3
for _, group in ipairs(params.groups) do
  local added, keys, whole = {}, {}, true
  for _, run in ipairs(group.runs) do
    run.first, run.count = position, run.count or 1
    position = position + run.count
    whole = check(run, added, keys) and whole
  end
  if whole or not group.atomic then
    for _, run in ipairs(group.runs) do
      if run.take > 0 then write(run) end
    end
  end
end

if next(earliest) then
  local soonest = tonumber(call('ZRANGE', SCHEDULE, 0, 0, 'WITHSCORES')[2]) or math.huge
  local sooner = false
  for queue, due in pairs(earliest) do
    call('ZADD', SCHEDULE, 'LT', int(due), queue)
    sooner = sooner or due < soonest
  end
  if sooner then announce('schedule') end
end

local reply = #verdicts > 0 and cjson.encode(verdicts) or '[]'
call('HSET', memo, 'number', int(params.number), 'reply', reply)
call('PEXPIRE', memo, MEMO_LIFE)
return reply
