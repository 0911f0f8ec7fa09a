#!lua flags=no-writes
-- Reads what is not per queue.
-- Takes: routes (names).
-- Returns: {processed, failed, all paused, {paused, breaker open, processes} for each route}.

local routes = {}
for i, route in ipairs(params.routes) do
  routes[i] = {
    call('SISMEMBER', own .. 'paused', route),
    call('EXISTS', route_key('breaker', route)),
    call('ZCOUNT', route_key('consumers', route), int(now), '+inf'),
  }
end
local function stat(name) return tonumber(pcall_redis('GET', resque .. 'stat:' .. name)) or 0 end
return {stat('processed'), stat('failed'), all_paused() and 1 or 0, routes}
