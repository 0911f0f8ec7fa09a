#!lua flags=allow-oom
-- Keeps this process's routes in Resque's list of workers, and takes out those of dead bridges.
-- Takes: alive as {id = start time}, gone (ids), time (as Resque writes it), life (milliseconds).
-- Returns: the time.

local OURS, WORKERS, HEARTBEATS = own .. 'workers', resque .. 'workers', resque .. 'workers:heartbeat'

local function unregister(id)
  call('SREM', WORKERS, id)
  call('HDEL', HEARTBEATS, id)
  call('DEL', resque .. 'worker:' .. id .. ':started', resque .. 'stat:processed:' .. id, resque .. 'stat:failed:' .. id)
  call('ZREM', OURS, id)
end

for _, id in ipairs(params.gone) do unregister(id) end

-- All of it every time, because a starting Ruby worker may have pruned us.
for id, started in pairs(params.alive) do
  call('ZADD', OURS, int(now + params.life), id)
  call('SADD', WORKERS, id)
  call('HSET', HEARTBEATS, id, params.time)
  call('SET', resque .. 'worker:' .. id .. ':started', started)
end

for _, id in ipairs(call('ZRANGE', OURS, '-inf', int(now), 'BYSCORE', 'LIMIT', 0, 500)) do unregister(id) end
return now
