-- The token bucket. The state is the moment at which it is full again: `full` + `part` / `unit`.
-- Nothing is granted before `booked`. `cost` is the time that refills the request, and `slack` the
-- time that refills the rest of the burst. `given` is a take's longest wait, or a pause's end.
local unit, interval, cost, cost_part, slack, slack_part, given, burst =
  struct.unpack('>dddddddd', ARGV[1])

local full, part, booked, old_unit, old_interval = now, 0, 0, unit, interval
local stored = redis.call('GET', key)
if stored then
  full, part, booked, old_unit, old_interval = open(stored, 'psb1', '>ddddd', 44)
end
local old_full = full

-- Only a grant stores a slower rate: a debt that is small at one rate can be ages at another. So a
-- slower node's refund or pause is made at the stored rate, rounded down.
if interval > old_interval and (action == 'refund' or action == 'pause') then
  local function at_old_rate(whole, fraction)
    local time = (whole + fraction / unit) * old_interval / interval * (1 - 2 ^ -49)
    return math.floor(time), math.floor(time % 1 * old_unit)
  end
  cost, cost_part = at_old_rate(cost, cost_part)
  slack, slack_part = at_old_rate(slack, slack_part)
  unit, interval = old_unit, old_interval
end

if old_unit ~= unit or old_interval ~= interval then
  -- Another rate wrote this. The used permits carry over, rounded up. The change waits for the
  -- last booking, since those who booked will go at the times that they were given.
  local from = math.max(now, booked)
  local owed = math.max(full - from + part / old_unit, 0) * interval / old_interval * (1 + 2 ^ -49)
  full, part = from + math.floor(owed), math.ceil(owed % 1 * unit)
end
if full < now then full, part = now, 0 end

local verdict, changed = 0, false
if takes then
  local due = full - slack
  if part > slack_part then due = due + 1 end
  if due < booked then due = booked end

  if due - now <= given then
    if due > now then verdict, booked = due - now, due end
    full, part, changed = full + cost, part + cost_part, true
    if part >= unit then full, part = full + 1, part - unit end
  elseif interval < old_interval then
    -- A faster rate is stored even by a refusal, or the wait that it names would be too short.
    verdict, changed = now - due, true
  else
    -- The stored rate stays. By it the bucket may be full before `due`.
    verdict = now - math.min(due, math.max(old_full + 1, booked))
  end
elseif action == 'refund' and stored then
  full, part, changed = full - cost, part - cost_part, true
  if part < 0 then full, part = full - 1, part + unit end
  -- Full no sooner than `booked`, or more than a burst could be booked for that moment.
  local floor = math.max(now, booked)
  if full < floor then full, part = floor, 0 end
elseif action == 'pause' and given > now then
  -- The request is for one permit, so this is the state that has one permit at the pause's end.
  if full < given + slack or (full == given + slack and part < slack_part) then
    full, part = given + slack, slack_part
  end
  booked, changed = math.max(booked, given), true
elseif action == 'reset' then
  redis.call('DEL', key)
end

if changed then
  local record = struct.pack('>c4ddddd', 'psb1', full, part, booked, unit, interval)
  redis.call('SET', key, record, 'PXAT', expiry(full))
end
if not action then return verdict end

-- Doubles leave the quotient a few parts in 2^53 off, which must not round a whole number up.
local used = math.ceil((full - now + part / unit) / interval * (1 - 2 ^ -51))
local reset_after = full - now + (part > 0 and 1 or 0)
if interval > old_interval and not changed then
  reset_after = math.min(reset_after, math.max(old_full + 1 - now, 0))
end
-- Debt tells of a pause or a booking by itself, unless a refund has paid it off.
local paused_for = used < burst and math.max(booked - now, 0) or 0
return { verdict, paused_for, math.min(used, 2 ^ 62), burst, reset_after }
