-- The second half of a turn: the ways to take jobs. Each writes the lease before it lets go of
-- the job's old place.

local claims, claim_notes, taken, bytes = {}, {}, 0, params.bytes

local function new_lease(id, attempt, lapses)
  taken = taken + 1
  -- Where a lease's key becomes a credential, one job's must not give away another's.
  local secret = params.secret and redis.sha1hex(params.secret .. taken) or ''
  return string.format('%s %d %d %s%s%x', id, attempt, lapses, params.tag, secret, taken)
end

-- Hands back the jobs of a turn whose reply the consumer never got, or could not trust. Left alone
-- their leases would lapse, and five lapses bury a job.
local function undo_claims(queue, tag)
  local held, leased, _, notes = held_keys(queue)
  local cursor, page = '0'
  repeat
    cursor, page = unpack(call('ZSCAN', leased, cursor, 'MATCH', '* ' .. tag .. '*', 'COUNT', 1000))
    for i = 1, #page, 2 do
      local id, attempt, rest = string.match(page[i], '^(%S+) (%d+) (.*)')
      if call('HGET', notes, page[i]) then
        call('ZADD', leased, 0, page[i])
      elseif call('ZSCORE', leased, page[i]) then
        local tracked = tracked_id(call('HGET', held, page[i]) or '')
        settle(queue, {
          lease = page[i], hold = string.format('%s %d %sw', id, attempt - 1, rest), delay = 0,
          id = tracked and call('HGET', job_key(tracked), 'state') == 'running' and tracked,
          state = 'retrying', attempts = attempt - 1,
        })
      end
    end
  until cursor == '0'
end

local function note(lease, text)
  claim_notes[#claim_notes + 1] = lease
  claim_notes[#claim_notes + 1] = text
end

local function lease_out(queue, leases, entries, attempts)
  if #leases == 0 then return end
  local held, leased = held_keys(queue)
  -- Fails on a key of the wrong type, before anything is written.
  call('HLEN', held)
  local fields, scores = {}, {}
  for i, lease in ipairs(leases) do
    fields[2 * i - 1], fields[2 * i] = lease, entries[i]
    scores[2 * i - 1], scores[2 * i] = deadline, lease
    local id = tracked_id(entries[i])
    local state = id and call('HGET', job_key(id), 'state')
    if state == 'cancelled' then
      note(lease, state)
    elseif state then
      call('HSET', job_key(id), 'state', 'running', 'attempts', attempts[i] or 1)
      call('PEXPIRE', job_key(id), TRACK_UNFINISHED)
    end
  end
  call('ZADD', leased, unpack(scores))
  call('HSET', held, unpack(fields))
  claims[#claims + 1] = {queue, leases, entries}
end

-- Takes held jobs whose time has come: from `leased` (the lease ran out, or a pending job has its
-- verdict) or from `waiting`. Returns how many it took for a new attempt, at most `most`.
local function take_due(queue, most, from_leased)
  local held, leased, waiting, notes = held_keys(queue)
  local from = from_leased and leased or waiting
  local old, leases, entries, attempts, fresh = {}, {}, {}, {}, 0
  -- A verdict needs no free place, so look a little past the places that there are.
  local look = from_leased and most + 200 or most
  for _, key in ipairs(call('ZRANGE', from, '-inf', int(now), 'BYSCORE', 'LIMIT', 0, look)) do
    if bytes <= 0 then break end
    local verdict = from_leased and call('HGET', notes, key)
    if verdict or fresh < most and not (from_leased and params.patient) then
      old[#old + 1] = key
      local entry = call('HGET', held, key)
      if entry then
        local id, attempt, lapses = string.match(key, '^(%S+) (%d+) (%d+) ')
        local lapsed = from_leased and not verdict
        attempt = attempt + (verdict and 0 or 1)
        local lease = new_lease(id, attempt, lapses + (lapsed and 1 or 0))
        if verdict then
          verdict = verdict == 'pending' and 'silent' or verdict
          call('HSET', notes, lease, verdict)
        else
          fresh = fresh + 1
        end
        if from_leased then note(lease, verdict or 'lapsed') end
        leases[#leases + 1], entries[#entries + 1], attempts[#attempts + 1] = lease, entry, attempt
        bytes = bytes - #entry
      end
    end
  end
  if #old == 0 then return 0 end
  lease_out(queue, leases, entries, attempts)
  call('ZREM', from, unpack(old))
  call('HDEL', held, unpack(old))
  if from_leased then call('HDEL', notes, unpack(old)) end
  return fresh
end

-- Takes up to `most` entries from the queue itself, and returns how many.
local function take_new(queue, most)
  local key, leases, entries = queue_key(queue), {}, {}
  -- Sizes are unknown until read, so it reads a few at a time.
  local step = 1
  while #entries < most and bytes > 0 do
    local count = math.min(step, most - #entries)
    local chunk = call('LRANGE', key, #entries, #entries + count - 1)
    step = 8
    for _, entry in ipairs(chunk) do
      if bytes <= 0 then break end
      local n = #entries + 1
      entries[n], leases[n] = entry, new_lease(string.format('%s%03x', params.id_prefix, taken), 1, 0)
      bytes = bytes - #entry
      if #entry > 65536 then step = 1 end
    end
    if #chunk < count then break end
  end
  if #entries == 0 then return 0 end
  call('SADD', HOLDING, queue)
  lease_out(queue, leases, entries, {})
  call('LTRIM', key, #entries, -1)
  return #entries
end

