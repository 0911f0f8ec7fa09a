#!lua flags=allow-oom
-- Puts some of a queue's held jobs back on it, except those under a live lease.
-- Takes: queue.
-- Returns: {how many it put back, how many are still held}.

local queue, released, bytes = params.queue, 0, 2097152
local held, leased, waiting, notes = held_keys(queue)
for from, latest in pairs({[waiting] = '+inf', [leased] = int(now)}) do
  for _, key in ipairs(call('ZRANGE', from, '-inf', latest, 'BYSCORE', 'LIMIT', 0, 250)) do
    if bytes <= 0 then break end
    local entry = call('HGET', held, key)
    if entry then
      requeue(queue, entry)
      released, bytes = released + 1, bytes - #entry
    end
    call('ZREM', from, key)
    call('HDEL', held, key)
    call('HDEL', notes, key)
  end
end
local left = call('HLEN', held)
if left == 0 then call('SREM', HOLDING, queue) end
return {released, left}
