#!lua flags=allow-oom
-- Removes or marks failed entries, and queues again those that have a queue. resque-web may have
-- shifted the list since it was read, so each is looked for by its content, at or just before its position.
-- Takes: list, marks, and items of {position, digest, queue} from one page, in order. An item with a
--   queue has an entry to push, followed, with `marks`, by the text to leave in its place.
-- Returns: for each item, 1 if it is done, 0 if it was not found, -1 if its queue refused it.

local key, items, GONE, SLACK = resque .. params.list, params.items, 'bridge:removed', 8
local first, last = items[1].position, items[#items].position
local low = math.max(0, math.min(first, last) - SLACK)
local window, digests = call('LRANGE', key, low, math.max(first, last)), {}

local function find(item)
  for at = item.position, math.max(low, item.position - SLACK), -1 do
    local text = window[at - low + 1]
    digests[at] = digests[at] or text and string.sub(redis.sha1hex(text), 1, #item.digest)
    if digests[at] == item.digest then return at end
  end
end

local verdicts, removed, next_entry = {}, 0, 3
for i, item in ipairs(items) do
  local at = find(item)
  if not at then
    verdicts[i] = 0
  elseif item.queue and not pcall(requeue, item.queue, ARGV[next_entry]) then
    verdicts[i] = -1
  else
    call('LSET', key, at, params.marks and ARGV[next_entry + 1] or GONE)
    verdicts[i], digests[at], removed = 1, GONE, removed + (params.marks and 0 or 1)
  end
  next_entry = next_entry + (item.queue and 1 or 0) + (params.marks and 1 or 0)
end
if removed > 0 then call('LREM', key, low * 2 < call('LLEN', key) and removed or -removed, GONE) end
return verdicts
