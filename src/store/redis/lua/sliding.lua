-- The exact sliding window, a record for each grant: when it stops counting, and a running total
-- of permits before and after it.
local n, pause_end, limit, period = struct.unpack('>dddd', ARGV[1])
-- Totals wrap here, so that they stay exact on a key that is never idle.
local WRAP = 2 ^ 52
-- A record of more permits than any limit has is a pause, and that number is when it ends.
local MAX_LIMIT = 1000000

local function read(index)
  return open(redis.call('LINDEX', key, index), 'pss1', '>ddd', 28)
end

local length = redis.call('LLEN', key)
local last_ends, before_last, total, resumes = 0, 0, 0, 0
if length > 0 then last_ends, before_last, total = read(-1) end
if (total - before_last) % WRAP > MAX_LIMIT then
  length, resumes, total = length - 1, (total - before_last) % WRAP, before_last
  last_ends = length > 0 and read(-2) or 0
  if takes and resumes <= now then drop_pause() end
end

-- The permits of one grant and of all after it.
local function used_from(index)
  if index == length then return 0 end
  local _, before = read(index)
  return (total - before) % WRAP
end

local ended = search(0, length, function(index) return read(index) > now end)
local verdict, used = 0, (action or resumes > now) and used_from(ended)
if takes then
  -- A grant must end before this one fits if it, and those after it, leave no room.
  local first_to_stay = search(ended, length, function(index) return used_from(index) + n <= limit end)
  if first_to_stay > ended then verdict = now - read(first_to_stay - 1) end
  if resumes > now then verdict = math.min(verdict, now - resumes) end
  if verdict == 0 then
    last_ends, used = math.max(now + period, last_ends), used and used + n
    append(struct.pack('>c4ddd', 'pss1', last_ends, total, (total + n) % WRAP), last_ends, ended)
  end
elseif action == 'refund' and used > 0 then
  -- The oldest permits go: whole grants, and then part of one.
  used = math.max(used - n, 0)
  local first = search(ended, length, function(index) return used_from(index + 1) < used end)
  if first < length then
    local ends, _, after = read(first)
    redis.call('LSET', key, first, struct.pack('>c4ddd', 'pss1', ends, (total - used) % WRAP, after))
  end
  redis.call('LTRIM', key, first, -1)
elseif action == 'pause' and pause_end > math.max(now, resumes) then
  local ends = math.max(last_ends, pause_end)
  put_pause(struct.pack('>c4ddd', 'pss1', ends, total, (total + pause_end) % WRAP), ends, resumes > 0)
elseif action == 'end_pause' and resumes > 0 then
  end_pause(last_ends)
  resumes = 0
elseif action == 'reset' then
  redis.call('DEL', key)
end

if not used then return verdict end
return { verdict, math.max(resumes - now, 0), used, limit, used > 0 and last_ends - now or 0 }
