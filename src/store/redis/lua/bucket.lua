-- The token bucket. The state is the moment at which it is full again: `full` + `part` / `unit`.
-- Nothing is granted before `booked`, when the latest booking is due, or `resumes`, when a pause ends.
--
-- `interval` is the time that refills one permit, `cost` the time for the `n` of this request, and
-- `slack` the time for the rest of the burst. `given` is a take's longest wait, or a pause's end.
local unit, interval, cost, cost_part, slack, slack_part, given, burst, n, waits_out_pause =
  struct.unpack('>dddddddddd', ARGV[1])

local full, part, booked, old_unit, old_interval, old_burst = now, 0, 0, unit, interval, burst
-- `full` skips a `gap` when a booking is put behind a pause. A report does not count it as permits.
local resumes, gap_ends, gap = 0, 0, 0
-- Used permits that did not fit into the burst of a slower rate are the excess. The faster rate
-- refills them, and the bucket stays empty until `excess_ends`.
local excess_ends, excess_interval = 0, 0
local stored = redis.call('GET', key)
if stored and #stored == 44 then
  full, part, booked, old_unit, old_interval = open(stored, 'psb1', '>ddddd', 44)
elseif stored then
  full, part, booked, old_unit, old_interval, old_burst, resumes, gap_ends, gap, excess_ends,
    excess_interval = open(stored, 'psb2', '>ddddddddddd', 92)
end

-- A pause leaves the count alone, and so the rate that refills it too.
if action == 'pause' or action == 'end_pause' then
  unit, interval, burst = old_unit, old_interval, old_burst
end

-- A refund or a new rate acts from the last booking, since those who booked go at the times that
-- they were given.
local from = booked > now and booked or now
local has_excess, changed = excess_ends > from, false
local refunds = action == 'refund' and stored
if old_unit ~= unit or old_interval ~= interval or (has_excess and (refunds or old_burst ~= burst)) then
  -- `owed` is the time in which all used permits refill, at one for each `pace`.
  local owed, pace = math.max(full - from + part / old_unit, 0), old_interval
  if has_excess then
    owed, pace = excess_ends - from + old_burst * excess_interval, excess_interval
  end
  if refunds then owed, refunds = math.max(owed - n * pace, 0), false end
  if pace < interval and owed > burst * pace then
    excess_ends, excess_interval = from + math.ceil(owed - burst * pace), pace
    -- The time for the whole burst. Only a refund can be for more than that.
    if n <= burst then
      full, part = excess_ends + cost + slack, cost_part + slack_part
    else
      full, part = excess_ends + math.ceil(burst * interval), 0
    end
  else
    -- Doubles are not exact here, so the used permits are rounded up.
    owed = owed * interval / pace * (1 + 2 ^ -49)
    excess_ends, full, part = 0, from + math.floor(owed), math.ceil(owed % 1 * unit)
  end
  if part >= unit then full, part = full + 1, part - unit end
  -- Even a refusal stores the new rate, or the wait that it names would not hold.
  changed = takes or action == 'refund'
end
if full < now then full, part = now, 0 end
local paused = resumes > now
gap = gap_ends > now and math.min(gap, gap_ends - now) or 0

local verdict = 0
if takes then
  local due = full - slack
  if part > slack_part then due = due + 1 end
  if due < booked then due = booked end
  if due < resumes then due = resumes end

  if due - now > given or (paused and waits_out_pause == 0) then
    verdict = now - due
  else
    if due > now then verdict, booked = due - now, due end
    -- The permits are charged from the pause's end. Charged from now, they would refill during the
    -- pause, and more than a burst could be booked for its end.
    if full < resumes then
      gap_ends, gap, full, part = resumes, gap + (resumes - full) - part / unit, resumes, 0
    end
    full, part, changed = full + cost, part + cost_part, true
    if part >= unit then full, part = full + 1, part - unit end
  end
elseif refunds then
  full, part, changed = full - cost, part - cost_part, true
  if part < 0 then full, part = full - 1, part + unit end
  if full < from then full, part = from, 0 end
elseif action == 'pause' and given > now and given > resumes then
  resumes, paused, changed = given, true, true
elseif action == 'end_pause' and paused then
  resumes, paused, changed = 0, false, true
elseif action == 'reset' then
  redis.call('DEL', key)
end

if changed then
  local record
  if paused or gap > 0 or excess_ends > now then
    record = struct.pack('>c4ddddddddddd', 'psb2', full, part, booked, unit, interval,
      burst, resumes, gap_ends, gap, excess_ends, excess_interval)
  else
    record = struct.pack('>c4ddddd', 'psb1', full, part, booked, unit, interval)
  end
  redis.call('SET', key, record, 'PXAT', expiry(full > resumes and full or resumes))
end
if not action and not paused then return verdict end

-- The gap lies within the excess if the rate was lowered after the booking.
local within = gap_ends <= excess_ends and gap or 0
local used = math.max(full - math.max(now, excess_ends) - (gap - within) + part / unit, 0) / interval
if excess_ends > now then used = used + (excess_ends - now - within) / excess_interval end
-- Doubles leave the quotient a few parts in 2^53 off, which must not round a whole number up.
used = math.ceil(used * (1 - 2 ^ -51))
local reset_after = full - now + (part > 0 and 1 or 0)
return { verdict, math.max(resumes - now, 0), math.min(used, 2 ^ 62), burst, reset_after }
