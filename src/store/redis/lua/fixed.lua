-- Fixed windows, a record for each. Edges are at `phase` plus whole periods; with a negative
-- `phase`, a window opens at its first request. Records stay for `keep` after they close.
local n, pause_end, limit, period, phase, keep = struct.unpack('>dddddd', ARGV[1])
-- What a pause's record has in place of the permits granted. The pause ends at its `opens`.
local PAUSE = 2 ^ 53

local function read(record)
  if not record then return 0, 0, 0, 0, 0 end
  return open(record, 'psf1', '>ddddd', 44)
end

if action == 'history' then
  local windows = {}
  for _, record in ipairs(redis.call('LRANGE', key, 0, -1)) do
    local _, opens, closes, granted, offered = read(record)
    if now < closes + keep and granted ~= PAUSE then
      windows[#windows + 1] = { opens, closes, granted, offered, now < closes and 1 or 0 }
    end
  end
  return windows
end

local newest, resumes = -1, 0
local ends, opens, closes, granted, offered = read(redis.call('LINDEX', key, -1))
if granted == PAUSE then
  newest, resumes = -2, opens
  ends, opens, closes, granted, offered = read(redis.call('LINDEX', key, -2))
  if takes and resumes <= now then
    drop_pause()
    newest = -1
  end
end

-- The edges of the window that counts a call now.
local is_open, from, to = now < closes, opens, closes
if not is_open then
  from = phase < 0 and now or now - math.fmod(now + period - phase, period)
  to = from + period
  -- Nodes may disagree on the edges. A record stays a period longer, so that one with other edges
  -- sees it, and makes its own first window long instead of short.
  if from < closes then from, to = closes, to + period end
  granted = 0
end

local verdict, changed = 0, false
if takes then
  if granted + n > limit then verdict = now - closes end
  if resumes > now then verdict = math.min(verdict, now - resumes) end
  if verdict == 0 then granted = granted + n end
  if is_open then
    offered, changed = math.min(offered + n, 2 ^ 53), verdict == 0 or keep > 0
  elseif verdict == 0 then
    ends, is_open = math.max(ends, to + math.max(keep, period)), true
    local ended = search(0, redis.call('LLEN', key), function(index)
      return read(redis.call('LINDEX', key, index)) > now
    end)
    append(struct.pack('>c4ddddd', 'psf1', ends, from, to, n, n), ends, ended)
  end
elseif action == 'refund' then
  granted, changed = math.max(granted - n, 0), is_open
elseif action == 'pause' and pause_end > math.max(now, resumes) then
  local last = math.max(ends, pause_end)
  local record = struct.pack('>c4ddddd', 'psf1', last, pause_end, pause_end, PAUSE, 0)
  put_pause(record, last, newest == -2)
elseif action == 'end_pause' and newest == -2 then
  end_pause(ends)
  resumes = 0
elseif action == 'reset' then
  redis.call('DEL', key)
end

if changed then
  redis.call('LSET', key, newest, struct.pack('>c4ddddd', 'psf1', ends, from, to, granted, offered))
end
if not action and resumes <= now then return verdict end
local reset_after = (is_open or phase >= 0) and to - now or 0
return { verdict, math.max(resumes - now, 0), granted, limit, reset_after }
