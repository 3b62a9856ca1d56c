-- What the windows share: a list of records, oldest first, each starting with the moment at which
-- it ends. Those moments never decrease along the list.

-- The first index from `low` up to `high` that passes, or `high`. It is most often at or next to
-- `low`, so the probes widen from there before they halve.
local function search(low, high, passes)
  if low == high or passes(low) then return low end
  local start = low
  low = low + 1
  while low < high do
    local probe = math.min(2 * low - start - 1, math.floor((low + high) / 2))
    if passes(probe) then high = probe else low = probe + 1 end
  end
  return low
end

-- Adds a record that ends at `ends`, and drops the `ended` oldest.
local function append(record, ends, ended)
  -- A script that fails halfway is not rolled back, so this must not come to light after the push.
  if not redis.acl_check_cmd('PEXPIREAT', key, '0')
    or (ended > 0 and not redis.acl_check_cmd('LTRIM', key, '0', '0')) then
    error(redis.error_reply('NOPERM this user must be able to run PEXPIREAT and LTRIM'))
  end
  -- The push comes first. An empty list is no key, and a slot that is migrating takes no new keys.
  redis.call('RPUSH', key, record)
  if ended > 0 then redis.call('LTRIM', key, ended, -1) end
  redis.call('PEXPIREAT', key, expiry(ends))
end

-- A pause is one more record, always the newest. It ends no sooner than the record before it, because
-- the key expires when its newest record ends.
local function drop_pause()
  redis.call('LTRIM', key, 0, -2)
end

-- `ends` is when the record before the pause ends, or zero if there is none.
local function end_pause(ends)
  drop_pause()
  if ends > 0 then redis.call('PEXPIREAT', key, expiry(ends)) end
end

local function put_pause(record, ends, replacing)
  if not replacing then return append(record, ends, 0) end
  redis.call('PEXPIREAT', key, expiry(ends))
  redis.call('LSET', key, -1, record)
end

