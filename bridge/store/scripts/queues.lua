#!lua flags=no-writes
-- Lists and counts queues.
-- Takes: cursor, for a page of Resque's queue names (the first also has the queues whose jobs we
--   hold or delay); or queues, to count those.
-- Returns: {next cursor, names}; or {length, delayed, running, retrying} for each queue.

if params.cursor then
  local page = call('SSCAN', QUEUES, params.cursor, 'COUNT', 1000)
  if params.cursor == '0' then
    for _, ours in ipairs({call('SMEMBERS', HOLDING), call('ZRANGE', SCHEDULE, 0, 999)}) do
      for _, queue in ipairs(ours) do table.insert(page[2], queue) end
    end
  end
  return page
end

local function count(command, key)
  local reply = pcall_redis(command, key)
  return failed(reply) and 0 or reply
end

local counts = {}
for i, queue in ipairs(params.queues) do
  local _, leased, waiting = held_keys(queue)
  counts[i] = {
    count('LLEN', queue_key(queue)), count('ZCARD', due_key(queue)), count('ZCARD', leased), count('ZCARD', waiting)
  }
end
return counts
