#!lua flags=no-writes
-- Reads failed lists.
-- Takes: nothing, for the lists; or list, from (a position) and step (1 or -1), for a page.
-- Returns: {name, length} for each list of either backend; or {position of the first entry,
--   entries, how many seeks to this part of the list one script can afford}.

if not params.list then
  local names, lists = call('SMEMBERS', resque .. 'failed_queues'), {}
  table.sort(names)
  table.insert(names, 1, 'failed')
  for i, name in ipairs(names) do
    local length = pcall_redis('LLEN', resque .. name)
    if not failed(length) and length > 0 and (i == 1 or name ~= 'failed') then lists[#lists + 1] = {name, length} end
  end
  return lists
end

local key, step = resque .. params.list, params.step
local length = call('LLEN', key)
local first = step > 0 and params.from or math.min(params.from, length - 1)
local entries, bytes, count, seeks, affordable = {}, 0, 1, 0, 1

-- Redis keeps a list as a chain of 8 KiB nodes, and walks it from the nearer end for every seek.
local NODE_BYTES, NODES_PER_SCRIPT, PAGE = 8192, 250000, 200
local depth = math.max(1, math.min(first, length - first))

-- Sizes are unknown until read, so it reads a few at a time.
while #entries < PAGE and bytes < 1048576 and seeks < affordable do
  local at = first + step * #entries
  if at < 0 then break end
  local far = math.max(0, at + step * (count - 1))
  local chunk = call('LRANGE', key, math.min(at, far), math.max(at, far))
  if #chunk == 0 then break end
  count, seeks = 8, seeks + 1
  for i = 1, #chunk do
    local entry = chunk[step > 0 and i or #chunk + 1 - i]
    entries[#entries + 1], bytes = entry, bytes + #entry
    if #entry > 65536 then count = 1 end
  end
  local per_node = math.max(1, math.floor(NODE_BYTES * #entries / (bytes + 1)))
  affordable = math.min(PAGE, math.max(4, math.floor(NODES_PER_SCRIPT * per_node / depth)))
end
return {first, entries, affordable}
