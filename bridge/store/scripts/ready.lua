#!lua flags=allow-oom
-- Runs only on a primary that has loaded its data.
-- Returns: the time.
return now
