#!lua flags=allow-oom
-- Reads a tracked job, or cancels a tracked or delayed one.
-- Takes: id, owner (absent for an admin), and watch (announce its end) or cancel, with the
--   routed queues.
-- Returns: {queue, state, attempts, error, output}, or nil if this owner has no such job.

local id, key = params.id, job_key(params.id)
local queue, owner, state, hold = unpack(call('HMGET', key, 'queue', 'owner', 'state', 'hold'))
local tracked = state
local delayed = (state == 'queued' or not tracked and params.cancel) and call('HGET', DELAYED, id)
if delayed then
  queue, owner = string.match(delayed, '^(%S+) (%S*) ')
  state = 'scheduled'
end
if not state or params.owner and params.owner ~= owner then return nil end

local waits = state == 'scheduled' or state == 'queued' or state == 'retrying'
if params.cancel and waits then
  local held, _, waiting = held_keys(queue)
  local removed = false
  if delayed then
    removed = call('HDEL', DELAYED, id) + call('ZREM', due_key(queue), id) > 0
    if call('EXISTS', due_key(queue)) == 0 then call('ZREM', SCHEDULE, queue) end
  elseif hold and call('ZREM', waiting, hold) == 1 then
    removed = call('HDEL', held, hold) > 0
    if call('EXISTS', held) == 0 then call('SREM', HOLDING, queue) end
  end
  -- Otherwise the entry is somewhere in its queue, and only a route would ask before running it.
  if removed or params.routed[queue] then
    state = 'cancelled'
    if tracked then end_tracking(id, state) end
    if not removed then call('PERSIST', key) end
  end
elseif params.watch and (waits or state == 'running') then
  call('HSET', key, 'watched', 1)
end
return {queue, state, unpack(call('HMGET', key, 'attempts', 'error', 'output'))}
