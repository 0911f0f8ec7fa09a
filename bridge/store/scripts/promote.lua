#!lua flags=allow-oom
-- Moves some of the delayed jobs that are due to their queues.
-- Takes: jobs and bytes, the most to move.
-- Returns: {milliseconds until more are due or -1, {queue, error} for each that failed}.

local jobs, bytes, broken = params.jobs, params.bytes, {}

local function promote(queue)
  local ids, entries = {}, {}
  for _, id in ipairs(call('ZRANGE', due_key(queue), '-inf', int(now), 'BYSCORE', 'LIMIT', 0, jobs)) do
    if bytes <= 0 then break end
    ids[#ids + 1] = id
    local record = call('HGET', DELAYED, id)
    if record then
      entries[#entries + 1] = string.sub(record, (string.match(record, '^%S+ %S* ()')))
      bytes = bytes - #record
    end
  end
  if #entries > 0 then
    call('RPUSH', queue_key(queue), unpack(entries))
    pcall_redis('SADD', QUEUES, queue)
  end
  if #ids > 0 then
    call('HDEL', DELAYED, unpack(ids))
    call('ZREM', due_key(queue), unpack(ids))
  end
  jobs = jobs - #ids
  return tonumber(call('ZRANGE', due_key(queue), 0, 0, 'WITHSCORES')[2])
end

for _, queue in ipairs(call('ZRANGE', SCHEDULE, '-inf', int(now), 'BYSCORE', 'LIMIT', 0, 200)) do
  if jobs <= 0 or bytes <= 0 then break end
  local ok, due = pcall(promote, queue)
  if not ok then
    broken[#broken + 1], due = {queue, tostring(due)}, now + 2000
  end
  if due then
    -- A queue with more that are due goes to the back, so that it cannot starve the others.
    call('ZADD', SCHEDULE, int(math.max(due, now)), queue)
  else
    call('ZREM', SCHEDULE, queue)
  end
end

local soonest = tonumber(call('ZRANGE', SCHEDULE, 0, 0, 'WITHSCORES')[2])
return {soonest and math.max(0, soonest - now) or -1, broken}
