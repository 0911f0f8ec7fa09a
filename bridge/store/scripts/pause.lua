#!lua flags=allow-oom
-- Pauses or resumes a route, in every process.
-- Takes: route, paused.
call(params.paused and 'SADD' or 'SREM', own .. 'paused', params.route)
announce('route:' .. params.route)
