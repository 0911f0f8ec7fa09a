#!lua flags=allow-oom
-- Records a long job's heartbeat or result. A consumer decides what follows from it.
-- Takes: queue, lease, route, timeout, and answer (a result, as JSON) unless it is a heartbeat.
-- Returns: 1, or 0 if that attempt is over.

local _, leased, _, notes = held_keys(params.queue)
local due = tonumber(call('ZSCORE', leased, params.lease))
local note = call('HGET', notes, params.lease)
local parked = note == 'pending'
if not due or note and not parked or parked and due <= now then return 0 end

if params.answer then
  call('HSET', notes, params.lease, params.answer)
  -- If it is not parked yet, the consumer that parks it finds the answer.
  if parked then
    call('ZADD', leased, 0, params.lease)
    announce('route:' .. params.route)
  end
elseif parked then
  call('ZADD', leased, int(now + params.timeout), params.lease)
end
return 1
