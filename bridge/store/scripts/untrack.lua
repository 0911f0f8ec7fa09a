#!lua flags=allow-oom
-- Ends the tracking of a page of a plain queue's jobs, and takes out those that were cancelled:
-- Resque's workers would run them, and tell us of no outcome.
-- Takes: queue, and seen (how many entries at its tail are done). Workers pop at the head and
--   producers push at the tail, so this way an entry may be seen twice, but none is missed.
-- Returns: the new `seen`, or -1 at the head.

local key, seen, bytes, GONE = queue_key(params.queue), params.seen, 0, 'bridge:cancelled'
local removed, more = 0, true
for _ = 1, 32 do
  local page = call('LRANGE', key, -seen - 16, -seen - 1)
  for i, entry in ipairs(page) do
    local id = tracked_id(entry)
    local state = id and call('HGET', job_key(id), 'state')
    if state == 'cancelled' then
      call('LSET', key, i - #page - seen - 1, GONE)
      end_tracking(id, state)
      removed = removed + 1
    elseif state then
      call('DEL', job_key(id))
    end
    bytes = bytes + #entry
  end
  seen, more = seen + #page, #page == 16
  if not more or bytes > 1048576 then break end
end
if removed > 0 then call('LREM', key, -removed, GONE) end
return more and seen - removed or -1
