#!lua flags=allow-oom
-- Puts some of a queue's held jobs back on it, except those under a live lease.
-- Takes: queue.
-- Returns: {how many it dealt with, how many of those it put back, how many are still held}.

local queue, seen, released, bytes = params.queue, 0, 0, 2097152
local held, leased, waiting, notes = held_keys(queue)
for from, latest in pairs({[waiting] = '+inf', [leased] = int(now)}) do
  for _, key in ipairs(call('ZRANGE', from, '-inf', latest, 'BYSCORE', 'LIMIT', 0, 250)) do
    if bytes <= 0 then break end
    local entry = call('HGET', held, key)
    local note = call('HGET', notes, key)
    if entry and note and string.sub(note, 1, 1) == '{' and cjson.decode(note).result == 'success' then
      -- A long job whose worker has been told that it is done.
      local id = tracked_id(entry)
      if id and call('EXISTS', job_key(id)) == 1 then end_tracking(id, 'succeeded') end
    elseif entry then
      requeue(queue, entry)
      released = released + 1
    end
    seen, bytes = seen + 1, bytes - #(entry or '')
    call('ZREM', from, key)
    call('HDEL', held, key)
    call('HDEL', notes, key)
  end
end
local left = call('HLEN', held)
if left == 0 then call('SREM', HOLDING, queue) end
return {seen, released, left}
