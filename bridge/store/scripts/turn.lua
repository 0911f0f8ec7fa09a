#!lua flags=allow-oom
-- One turn of a consumer: stores outcomes, renews leases, and takes jobs for its free places.
-- Takes: the fields of `_Params` in store/turns.py.
-- Returns: {now, why it stopped taking, milliseconds until something is due or -1, claims as
--   {queue, leases, entries}, notes as {lease, note, …}, lost leases, leases whose outcome could
--   not be stored, how many of `done` came too late, {queue, error} for each step that failed}.
-- include _settle _claim

local route, want, stop, wait = params.route, params.want, 'empty', math.huge

local function limit(most, reason)
  if most < want then want, stop = math.max(most, 0), reason end
end

local function count_leased(queue)
  local _, leased = held_keys(queue)
  return call('ZCARD', leased)
end

local holding, running = {}, 0
for _, queue in ipairs(call('SMEMBERS', HOLDING)) do holding[queue] = true end
for _, queue in ipairs(params.queues) do
  if holding[queue] and params.void then try(undo_claims, queue, params.void) end
  if holding[queue] then running = running + (try(count_leased, queue) or 0) end
end

if route then
  -- Each process takes an equal share. Otherwise the first would refill every place that it frees.
  local consumers = route_key('consumers', route)
  if params.leaving then
    if call('ZREM', consumers, params.consumer) + freed > 0 and call('EXISTS', consumers) == 1 then
      announce('route:' .. route)
    end
  elseif params.present then
    call('ZREMRANGEBYSCORE', consumers, '-inf', int(now))
    call('ZADD', consumers, deadline, params.consumer)
    call('PEXPIRE', consumers, params.lease)
  end
  local sharing = math.max(1, call('ZCOUNT', consumers, int(now), '+inf'))
  local share = math.ceil(params.concurrency / sharing)
  limit(share - params.in_hand, 'full')
  if params.in_halves then limit(math.max(16, math.ceil(share / 2)), 'more') end
  if params.breaker == 'open' then
    call('SET', route_key('breaker', route), 'open', 'PX', params.lease)
  elseif params.breaker == 'closed' then
    call('DEL', route_key('breaker', route))
  end
end

if all_paused() or route and call('SISMEMBER', own .. 'paused', route) == 1 then limit(0, 'paused') end

-- The rate key holds the time at which the bucket would be full again.
local interval, burst, stored, full_at
if params.rate then
  interval, burst = 1000 / params.rate, math.max(1, math.floor(params.rate))
  stored = tonumber(call('GET', route_key('rate', route))) or 0
  -- No later than an empty bucket's, in case `rate` has been raised since.
  full_at = math.min(math.max(now, stored), now + burst * interval)
  limit(math.floor(burst - (full_at - now) / interval + 1e-3), 'rate')
end

local started, stuck = 0, false

local function take(way, queue, from_leased)
  local count = try(way, queue, want - started, from_leased)
  started = started + (count or 0)
  stuck = stuck or not count and not failed(pcall_redis('LLEN', queue_key(queue)))
end

if not params.leaving then
  -- These hold their places already, so `concurrency` does not apply.
  for _, queue in ipairs(params.queues) do
    if holding[queue] then take(take_due, queue, true) end
  end
  if route then limit(params.concurrency - running + started, 'starved') end
  for _, queue in ipairs(params.queues) do
    if params.new_first and started < want then take(take_new, queue) end
    if holding[queue] and started < want then take(take_due, queue, false) end
    if not params.new_first and started < want then take(take_new, queue) end
  end
end

if bytes <= 0 then
  stop = 'more'
elseif started < want then
  -- Waiting for an entry would spin, on a queue whose entries cannot be taken.
  stop = stuck and 'paused' or 'empty'
elseif stop == 'empty' then
  stop = 'full'
end

if params.rate then
  full_at = full_at + started * interval
  if started > 0 or stored > full_at + 1 then
    call('SET', route_key('rate', route), string.format('%.4f', full_at), 'PXAT', int(full_at + 1000))
  end
  if stop == 'rate' then wait = math.ceil(full_at - (burst - 1) * interval - now) end
end

if stop == 'starved' then
  call('SET', route_key('starved', route), 1, 'PX', params.lease)
elseif route and freed > started and call('DEL', route_key('starved', route)) == 1 then
  announce('route:' .. route)
end

local function look_ahead(queue)
  local held, leased, waiting = held_keys(queue)
  if call('EXISTS', held) == 0 then return call('SREM', HOLDING, queue) end
  for _, key in ipairs({leased, waiting}) do
    local due = call('ZRANGE', key, '(' .. int(now), '+inf', 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')[2]
    if due then wait = math.min(wait, due - now) end
  end
end

for _, queue in ipairs(params.queues) do
  if holding[queue] then try(look_ahead, queue) end
end

return {now, stop, wait < math.huge and wait or -1, claims, claim_notes, lost_leases, blocked_leases, late, broken}
