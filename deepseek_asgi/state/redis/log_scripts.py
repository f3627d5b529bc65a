"""The Lua scripts of `RedisLogs`. Each takes the format's key, and the store's prefix in ARGV[1].

A log is one sorted set, so Redis evicts all of it or none. An entry's score is its number, and the
head's is -1. Each member begins with its score, as a double, which keeps equal values apart. In
the head's, the time of the last write, the log's rank and its size come next.

A caller's ledger names each log as `kind:name`, and has these keys:

- `logs:sizes` has each log's size, their `total`, and the `cursor` of a search for evicted logs.
- `logs:expiries` orders the logs by when they expire.
- `logs:recent:KIND` orders those of one kind by rank, which rises with each write.

Redis may evict any of these too. A log is read and written without them, and its next write enters
it again.
"""

from deepseek_asgi.state.redis.scripts import FORMAT_CHECK, STEP_KEYS
from deepseek_asgi.state.store import ENTRY_OVERHEAD, FORMAT_VERSION

# What comes before the bytes of an entry and of a head. Lua and Python read these alike.
ENTRY_FIELDS = ">d"
HEAD_FIELDS = ">dddd"
# How many expired logs a write takes out of its caller's ledger. It adds one at most.
SWEEP_LOGS = 4

_PRELUDE = f"""{FORMAT_CHECK}
local clock = redis.call('TIME')
local now = clock[1] * 1e6 + clock[2]

local function space_of(caller) return ARGV[1] .. ':' .. caller .. ':' end
local function member_at(key, score) return redis.call('ZRANGEBYSCORE', key, score, score)[1] end
-- The end of a range that leaves this score out.
local function beyond(score) return string.format('(%.0f', score) end
"""

# ARGV: the prefix, and the queries.
# Returns the time in microseconds, and for each query the members: none, or the head's first.
READ = f"""{_PRELUDE}
local logs = {{}}
for at, query in ipairs(cjson.decode(ARGV[2])) do
    local key = space_of(query.caller) .. 'log:' .. query.kind .. ':' .. query.name
    local head, members = member_at(key, -1), {{}}
    if head and query.limit > 0 then
        local start = beyond(math.max(query.after, -1))
        members = redis.call('ZRANGEBYSCORE', key, start, '+inf', 'LIMIT', 0, query.limit)
    end
    if head then table.insert(members, 1, head) end
    logs[at] = members
end
return {{now, logs}}
"""

# ARGV: the prefix, the caller, the kind, the limit, and the name to start behind, if any.
# Returns the time in microseconds, and each log's name and head member.
RECENT = f"""{_PRELUDE}
local space, kind, limit, after = space_of(ARGV[2]), ARGV[3], tonumber(ARGV[4]), ARGV[5]
local recent = space .. 'logs:recent:' .. kind
local function head_of(name) return member_at(space .. 'log:' .. kind .. ':' .. name, -1) end

local logs, below = {{}}, '+inf'
if after then
    local head = head_of(after)
    if not head then return {{now, logs}} end
    local _, _, rank = struct.unpack('{HEAD_FIELDS}', head)
    below = beyond(rank)
end
while #logs < limit do
    local found = redis.call('ZREVRANGEBYSCORE', recent, below, '-inf', 'WITHSCORES', 'LIMIT', 0, 1)
    local name, rank = unpack(found)
    if not name then break end
    local head = head_of(name)
    if head then
        logs[#logs + 1] = {{name, head}}
    else
        -- This only saves the next reader some time, so a replica may refuse it.
        redis.pcall('ZREM', recent, name)
    end
    below = beyond(rank)
end
return {{now, logs}}
"""

_LEDGER = f"""
local function total_of(space)
    return tonumber(redis.call('HGET', space .. 'logs:sizes', 'total') or 0)
end

local function set_size(space, id, size)
    local sizes = space .. 'logs:sizes'
    local growth = size - tonumber(redis.call('HGET', sizes, id) or 0)
    if size > 0 then redis.call('HSET', sizes, id, size) else redis.call('HDEL', sizes, id) end
    if redis.call('HINCRBY', sizes, 'total', growth) <= 0 then redis.call('DEL', sizes) end
end

local function forget(space, id)
    local kind, name = string.match(id, '(.-):(.*)')
    set_size(space, id, 0)
    redis.call('ZREM', space .. 'logs:expiries', id)
    redis.call('ZREM', space .. 'logs:recent:' .. kind, name)
end

local function forget_if_gone(space, id)
    if redis.call('EXISTS', space .. 'log:' .. id) == 1 then return false end
    forget(space, id)
    return true
end

local function forget_one_expired(space)
    local id = redis.call('ZRANGE', space .. 'logs:expiries', 0, 0)[1]
    return id and forget_if_gone(space, id)
end

-- An evicted log leaves no sign, so each script takes one step of a search through the ledger.
local is_searched = {{}}
local function forget_some_evicted(space)
    if is_searched[space] then return end
    is_searched[space] = true
    local sizes = space .. 'logs:sizes'
    local start = redis.call('HGET', sizes, 'cursor') or 0
    local found = redis.call('HSCAN', sizes, start, 'MATCH', '*:*', 'COUNT', {STEP_KEYS})
    local cursor, fields = unpack(found)
    for at = 1, #fields, 2 do forget_if_gone(space, fields[at]) end
    if total_of(space) > 0 then redis.call('HSET', sizes, 'cursor', cursor) end
end

local function has_room(space, room, bound)
    repeat
        if total_of(space) + room <= bound then return true end
    until not forget_one_expired(space)
    forget_some_evicted(space)
    return total_of(space) + room <= bound
end

-- Enters a log that lives for `ttl` milliseconds, and returns its rank.
local function enter(space, change, size, ttl)
    local id = change.kind .. ':' .. change.name
    local expiries, recent = space .. 'logs:expiries', space .. 'logs:recent:' .. change.kind
    -- It ranks as the newest even if the clock has gone back, as it may in a failover.
    local newest = tonumber(redis.call('ZRANGE', recent, -1, -1, 'WITHSCORES')[2] or 0)
    local rank = math.max(now, newest + 1)
    set_size(space, id, size)
    redis.call('ZADD', expiries, now / 1000 + ttl, id)
    redis.call('ZADD', recent, rank, change.name)
    for _, key in ipairs({{space .. 'logs:sizes', expiries, recent}}) do
        if redis.call('PTTL', key) < ttl then redis.call('PEXPIRE', key, ttl) end
    end
    return rank
end
"""

# ARGV: the prefix, each caller's bound, the changes, and their payload.
# Returns the outcomes, with a space between them.
WRITE = f"""{_PRELUDE}{_LEDGER}
local bound, payload = tonumber(ARGV[2]), ARGV[4]
local function bytes_at(span)
    return span and string.sub(payload, span[1], span[1] + span[2] - 1)
end

-- A full Redis refuses the first of these and allows the second, and after that any write.
local refusal = redis.pcall('SET', format, '{FORMAT_VERSION}', 'NX')
local is_full = type(refusal) == 'table' and refusal.err ~= nil
if is_full and not string.find(refusal.err, 'OOM ') then return refusal end
redis.call('DEL', ARGV[1] .. ':absent')

-- Writes or removes each entry, and returns by how much the log has grown.
local function set_entries(key, entries)
    local growth = 0
    for _, entry in ipairs(entries) do
        local fields = struct.pack('{ENTRY_FIELDS}', entry.number)
        local old = member_at(key, entry.number)
        if old then
            redis.call('ZREM', key, old)
            growth = growth - (#old - #fields + {ENTRY_OVERHEAD})
        end
        if entry.value then
            redis.call('ZADD', key, entry.number, fields .. bytes_at(entry.value))
            growth = growth + entry.value[2] + {ENTRY_OVERHEAD}
        end
    end
    return growth
end

local function apply(change)
    local space, id = space_of(change.caller), change.kind .. ':' .. change.name
    local key = space .. 'log:' .. id
    local member, old_head, size = member_at(key, -1), nil, {ENTRY_OVERHEAD}
    if member then
        local _, _, _, old_size, head_start = struct.unpack('{HEAD_FIELDS}', member)
        old_head = string.sub(member, head_start)
        size = old_size - #old_head
    end
    if old_head ~= bytes_at(change.expected) then return 'conflict' end
    if change.room > 0 and (is_full or not has_room(space, change.room, bound)) then
        return 'full'
    end

    local head, ttl = bytes_at(change.head), math.ceil(change.ttl * 1000)
    if not head or ttl <= 0 then
        redis.call('UNLINK', key)
        forget(space, id)
        return 'written'
    end
    size = size + #head + set_entries(key, change.entries)
    local rank = enter(space, change, size, ttl)
    if member then redis.call('ZREM', key, member) end
    redis.call('ZADD', key, -1, struct.pack('{HEAD_FIELDS}', -1, now, rank, size) .. head)
    redis.call('PEXPIRE', key, ttl)
    for _ = 1, {SWEEP_LOGS} do
        if not forget_one_expired(space) then break end
    end
    return 'written'
end

local outcomes = {{}}
for at, change in ipairs(cjson.decode(ARGV[3])) do outcomes[at] = apply(change) end
return table.concat(outcomes, ' ')
"""
