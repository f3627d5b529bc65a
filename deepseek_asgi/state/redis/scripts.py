"""The Lua scripts of `RedisStore`. Each runs atomically on the server.

Each value is a key of its own, so that Redis removes it when it expires. A caller's ledger is three
more keys: `index` orders its entries by age, `sizes` has their sizes, and `total` is their sum.

Redis may evict any of these keys at any time. So the ledger serves only to hold a caller to its
bound, and nothing that reads or removes a value depends on it.

A full Redis looks only at a script's first write: it refuses the script if that command may take
memory, and otherwise lets it run to its end. So the order of the writes matters.
"""

from deepseek_asgi.state.store import ENTRY_OVERHEAD, FORMAT_VERSION

# About how many keys a script looks at in search of work, so that other clients don't wait long.
STEP_KEYS = 1000

FORMAT_CHECK = f"""
local format = KEYS[1]
local version = redis.call('GET', format)
if version and version ~= '{FORMAT_VERSION}' then return redis.error_reply('FORMAT ' .. version) end
"""

_PRELUDE = f"""{FORMAT_CHECK}
local index, sizes, total = unpack(KEYS, 2)
local space = ARGV[1]
"""

_LEDGER = f"""
local function used() return tonumber(redis.call('GET', total) or 0) end

-- What is left of a ledger that lost a key would evict the wrong entries, so a new one is begun.
local function drop_broken_ledger()
    local count = redis.call('ZCARD', index)
    local is_whole = count == redis.call('HLEN', sizes) and used() >= count * {ENTRY_OVERHEAD}
    if count == 0 or not is_whole then redis.call('UNLINK', index, sizes, total) end
end

local function forget(key)
    local size = redis.call('HGET', sizes, key)
    if size then redis.call('DECRBY', total, size) end
    redis.call('HDEL', sizes, key)
    redis.call('ZREM', index, key)
end
"""

# ARGV: the space, then keys.
GET = f"""{_PRELUDE}
local values = {{}}
for at = 2, #ARGV do values[at - 1] = redis.call('GET', space .. ARGV[at]) end
return values
"""

# ARGV: the space, the lifetime in milliseconds, the caller's bound, then keys and values in turn.
PUT = f"""{_PRELUDE}{_LEDGER}
local ttl, bound = tonumber(ARGV[2]), tonumber(ARGV[3])
-- The first write, which a full Redis refuses.
redis.call('SET', format, '{FORMAT_VERSION}', 'NX')
drop_broken_ledger()

-- These entries rank as the newest even if the clock has gone back, as it may in a failover.
local clock = redis.call('TIME')
local newest = tonumber(redis.call('ZRANGE', index, -1, -1, 'WITHSCORES')[2] or 0)
local now = math.max(clock[1] * 1e6 + clock[2], newest + 1)
local written = 0
for at = 4, #ARGV, 2 do
    local key, size = ARGV[at], #ARGV[at + 1] + {ENTRY_OVERHEAD}
    if redis.call('PTTL', space .. key) < ttl then
        redis.call('SET', space .. key, ARGV[at + 1], 'PX', ttl)
    end
    if redis.call('HSETNX', sizes, key, size) == 1 then redis.call('INCRBY', total, size) end
    redis.call('ZADD', index, string.format('%.0f', now), key)
    written = written + size
end

local sweeps_left = {STEP_KEYS} + #ARGV
while true do
    local oldest, rank = unpack(redis.call('ZRANGE', index, 0, 0, 'WITHSCORES'))
    if not oldest then break end
    if tonumber(rank) == now then
        -- Only these entries are left, so whatever else the total counted is gone.
        redis.call('DECRBY', total, used() - written)
        break
    end
    if used() <= bound then
        if sweeps_left == 0 or redis.call('EXISTS', space .. oldest) == 1 then break end
        sweeps_left = sweeps_left - 1
    end
    redis.call('DEL', space .. oldest)
    forget(oldest)
end
for _, key in ipairs({{index, sizes, total}}) do
    if redis.call('PTTL', key) < ttl then redis.call('PEXPIRE', key, ttl) end
end
"""

# ARGV: the space, then keys.
DELETE = f"""{_PRELUDE}{_LEDGER}
-- The first writes, which a full Redis allows.
for at = 2, #ARGV do redis.call('DEL', space .. ARGV[at]) end
drop_broken_ledger()
for at = 2, #ARGV do forget(ARGV[at]) end
"""

# ARGV: the space, a pattern, and the cursor. Returns the next cursor, and the keys that were found.
KEYS_STEP = f"""{_PRELUDE}
return redis.call('SCAN', ARGV[3], 'MATCH', ARGV[2], 'COUNT', {STEP_KEYS})
"""

# ARGV: the space, a pattern, and the cursor. Returns the next cursor, which is 0 at the end.
ERASE_STEP = f"""{_PRELUDE}
local cursor, keys = unpack(redis.call('SCAN', ARGV[3], 'MATCH', ARGV[2], 'COUNT', {STEP_KEYS}))
for _, key in ipairs(keys) do redis.call('UNLINK', key) end
if cursor == '0' then redis.call('UNLINK', index, sizes, total) end
return cursor
"""

# Changes nothing, but fails wherever a write would.
CHECK = f"""{_PRELUDE}
redis.call('SET', format, '{FORMAT_VERSION}', 'XX')
"""

# Counts a request, unless its window is full.
#
# KEYS: the window, which lists its requests' times with the newest first, and a key that never
# exists. ARGV: the limit, and the window's length. Times are in seconds, by the server's clock.
# Returns 1 if the request was counted, how many the window holds, and when the oldest leaves it.
COUNT_REQUEST = """
local window, absent = unpack(KEYS)
local limit, length = tonumber(ARGV[1]), tonumber(ARGV[2])
-- It changes nothing, but as the first write it has a full Redis refuse the script.
redis.call('SET', absent, '', 'XX')

local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6
local function oldest_age() return now - tonumber(redis.call('LINDEX', window, -1) or now) end
while oldest_age() >= length do redis.call('RPOP', window) end
local seconds_left = math.ceil(length - oldest_age())

local count = redis.call('LLEN', window)
if count >= limit then return {0, count, seconds_left} end
redis.call('LPUSH', window, string.format('%.6f', now))
redis.call('EXPIRE', window, length)
return {1, count + 1, seconds_left}
"""

# Adds to a meter, after putting back what the server has lost of it.
#
# KEYS: the counter, and a key that never exists.
# ARGV: the amount to add, the period, the count and the period's end as they were last seen, and
# whether a full Redis is to refuse. Times are in milliseconds, by the server's clock.
# Returns the time in microseconds, the count, the period's end, and how much was put back.
ADD_TO_METER = """
local counter, absent = unpack(KEYS)
local amount, period = tonumber(ARGV[1]), tonumber(ARGV[2])
local seen, seen_end = tonumber(ARGV[3]), tonumber(ARGV[4])
-- Neither changes anything. As the first write, each decides what a full Redis does.
if ARGV[5] == '1' then redis.call('SET', absent, '', 'XX') else redis.call('DEL', absent) end

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local count, lost = tonumber(redis.call('GET', counter) or 0), 0
if now < seen_end and count < seen then
    lost = seen - count
    count = redis.call('INCRBY', counter, lost)
    redis.call('PEXPIRE', counter, seen_end - now)
end
if amount > 0 then count = redis.call('INCRBY', counter, ARGV[1]) end
if redis.call('PTTL', counter) == -1 then redis.call('PEXPIRE', counter, period) end
local period_end = now + math.max(0, redis.call('PTTL', counter))
return {clock[1] * 1e6 + clock[2], count, period_end, lost}
"""
