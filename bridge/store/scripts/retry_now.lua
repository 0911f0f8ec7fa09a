#!lua flags=allow-oom
-- Makes a page of a queue's waiting retries due.
-- Takes: route, queue, cursor, id (a job's, or "*").
-- Returns: {next cursor, how many it found}.

local _, _, waiting = held_keys(params.queue)
local cursor, page = unpack(call('ZSCAN', waiting, params.cursor, 'MATCH', params.id .. ' *', 'COUNT', 500))
for i = 1, #page, 2 do call('ZADD', waiting, 'XX', 'LT', int(now), page[i]) end
if #page > 0 then announce('route:' .. params.route) end
return {cursor, #page / 2}
