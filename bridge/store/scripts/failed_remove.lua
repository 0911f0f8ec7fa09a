#!lua flags=allow-oom
-- Removes failed entries, and queues again those that have a queue. resque-web may have shifted
-- the list since it was read, so each goes only if its content is still at that position.
-- Takes: list, and items of {position, digest, queue}, with an entry for each that has a queue.
-- Returns: 1 or 0 for each item.

local key, GONE = resque .. params.list, 'bridge:removed'
local done, removed, next_entry, position = {}, 0, 3, 0

local function remove(item, entry)
  local found = call('LINDEX', key, item.position)
  if not found or string.sub(redis.sha1hex(found), 1, #item.digest) ~= item.digest then return false end
  if entry then requeue(item.queue, entry) end
  call('LSET', key, item.position, GONE)
  return true
end

for i, item in ipairs(params.items) do
  local ok, changed = pcall(remove, item, item.queue and ARGV[next_entry])
  next_entry = next_entry + (item.queue and 1 or 0)
  done[i] = ok and changed and 1 or 0
  removed, position = removed + done[i], item.position
end
if removed > 0 then call('LREM', key, position * 2 < call('LLEN', key) and removed or -removed, GONE) end
return done
