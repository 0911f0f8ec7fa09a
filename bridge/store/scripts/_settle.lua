-- The first half of a turn: renews leases and stores outcomes, each only if its lease still stands.

local processed, failures, freed = 0, 0, 0
local lost_leases, blocked_leases, late, broken = {}, {}, 0, {}
local deadline = int(now + params.lease)

-- One queue's trouble must not reach the others. Returns nil if the step failed.
local function try(step, queue, ...)
  local ok, result = pcall(step, queue, ...)
  if ok then return result or 0 end
  broken[#broken + 1] = {queue, tostring(result)}
end

local function record(outcome, hold)
  local key = job_key(outcome.id)
  if call('EXISTS', key) == 0 then return end
  call('HSET', key, 'attempts', outcome.attempts, 'state', outcome.state)
  if outcome.error then call('HSET', key, 'error', outcome.error) end
  if outcome.output == '' then
    call('HDEL', key, 'output')
  elseif outcome.output then
    call('HSET', key, 'output', outcome.output)
  end
  if hold then call('HSET', key, 'hold', hold) else end_tracking(outcome.id, outcome.state) end
end

local function park(outcome)
  local _, leased, _, notes = held_keys(outcome.queue)
  -- The result may have come before the answer "pending" got here.
  local answered = call('HSETNX', notes, outcome.lease, 'pending') == 0
    and call('HGET', notes, outcome.lease) ~= 'pending'
  call('ZADD', leased, answered and 0 or int(now + outcome.delay), outcome.lease)
end

local function settle(queue, outcome)
  local held, leased, waiting, notes = held_keys(queue)
  local lease = outcome.lease
  if not call('ZSCORE', leased, lease) then
    lost_leases[#lost_leases + 1] = lease
    return
  end
  if outcome.park then return park(outcome) end
  if outcome.yields and call('HGET', notes, lease) then
    -- The worker was told that its result counts, and then its request failed.
    lost_leases[#lost_leases + 1] = lease
    return call('ZADD', leased, 0, lease)
  end
  -- Whatever may fail comes before the job is let go, since an error undoes nothing.
  if outcome.list then
    call('RPUSH', resque .. outcome.list, ARGV[outcome.entry + 3])
    if outcome.index then pcall_redis('SADD', resque .. outcome.index, outcome.member) end
  elseif outcome.hold then
    call('ZADD', waiting, int(now + outcome.delay), outcome.hold)
    call('HSET', held, outcome.hold, call('HGET', held, lease))
  end
  call('ZREM', leased, lease)
  call('HDEL', held, lease)
  call('HDEL', notes, lease)
  freed = freed + 1
  if outcome.processed then processed = processed + 1 end
  if outcome.failed then failures = failures + 1 end
  if outcome.id then record(outcome, outcome.hold) end
end

local function renew(queue, leases)
  local _, leased = held_keys(queue)
  for first = 1, #leases, 1000 do
    local scores = {}
    for i = first, math.min(first + 999, #leases) do
      scores[#scores + 1] = deadline
      scores[#scores + 1] = leases[i]
    end
    call('ZADD', leased, 'XX', unpack(scores))
  end
end

-- Plain successes are nearly all outcomes, so they go in bulk.
local function finish(queue, leases)
  local held, leased = held_keys(queue)
  local removed = call('ZREM', leased, unpack(leases))
  call('HDEL', held, unpack(leases))
  processed, freed, late = processed + removed, freed + removed, late + #leases - removed
end

for queue, leases in pairs(params.renew) do try(renew, queue, leases) end
for queue, leases in pairs(params.done) do try(finish, queue, leases) end
for _, outcome in ipairs(params.outcomes) do
  if not try(settle, outcome.queue, outcome) then blocked_leases[#blocked_leases + 1] = outcome.lease end
end

local registered = processed > 0 and call('ZSCORE', own .. 'workers', params.worker)
for stat, count in pairs({processed = processed, failed = failures}) do
  if count > 0 then
    pcall_redis('INCRBY', resque .. 'stat:' .. stat, count)
    if registered then pcall_redis('INCRBY', resque .. 'stat:' .. stat .. ':' .. params.worker, count) end
  end
end

