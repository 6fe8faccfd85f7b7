"""Each operation of the shared store as one script, so that it is atomic and takes one round trip.

outgate:document:SPACE:KEY  hash: value, version, expires_at, and for a task its journal's
                            generation, length, last mark, and whether it was lost
outgate:journal:TASK        list of entries, each after the random 8-byte mark of its append
outgate:index:SPACE         sorted set of keys, by the time that they expire
outgate:feed:SPACE          hash: a random epoch, and the count of writes
outgate:changed:SPACE       list of the keys written last
outgate:events              hash: number -> hex(task) and line; `first` and `last`
outgate:events-by-task      sorted set of hex(task):number
outgate:server              the run_id of the server that was last greeted
outgate:settling            lives for a few seconds after that has changed
outgate:probe               written to learn whether the server takes writes
"""

from outgate._store.redis_link import Script

_NOW = """
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
"""

# At `maxmemory`, Redis refuses a script only if its first write could add data. A deletion never does.
_EVEN_IF_FULL = "redis.call('UNLINK', 'outgate:no-journal')"

_NOTE_CHANGE = """
local function note_change(key, epoch)
    redis.call('HSETNX', feed, 'epoch', epoch)
    redis.call('HINCRBY', feed, 'count', 1)
    redis.call('RPUSH', changed, key)
    redis.call('LTRIM', changed, -1000, -1)
end
"""

_WRITE = "local document, journal, index, feed, changed = unpack(KEYS)" + _NOTE_CHANGE

GET = Script("return redis.call('HMGET', KEYS[1], 'value', 'version', 'expires_at')")

KEYS = Script(_NOW + "return redis.call('ZRANGEBYSCORE', KEYS[1], now, '+inf')")

# A generation is the time of its start, so that it rises even if the document is lost and made again.
PUT = Script(f"""{_WRITE}{_NOW}
local key, value, replaces, version, expires_at, life, new_journal, even_if_full = unpack(ARGV)
local current, generation = unpack(redis.call('HMGET', document, 'version', 'generation'))
if (current or '') ~= replaces then return 0 end
local is_task = journal ~= 'outgate:no-journal'
if even_if_full == '1' or (is_task and (current or life == '')) then {_EVEN_IF_FULL} end
redis.call('HSET', document, 'value', value, 'version', version, 'expires_at', expires_at)
if new_journal == '1' or not current then
    redis.call('HSET', document, 'generation', math.max(now, (generation or 0) + 1), 'length', 0, 'lost', 0)
    redis.call('UNLINK', journal)
end
for _, each in ipairs({{document, journal}}) do
    if life == '' then redis.call('PERSIST', each) else redis.call('PEXPIREAT', each, now + life) end
end
redis.call('ZADD', index, life == '' and '+inf' or now + life, key)
redis.call('ZREMRANGEBYSCORE', index, 0, now - 1)
note_change(key, version)
return 1
""")

DELETE = Script(f"""{_WRITE}
local key, version, epoch = unpack(ARGV)
local current = redis.call('HGET', document, 'version')
if not current or (version ~= '' and version ~= current) then return 0 end
redis.call('UNLINK', document, journal)
redis.call('ZREM', index, key)
note_change(key, epoch)
return 1
""")

CHANGES = Script("""
local feed, changed = unpack(KEYS)
local epoch, count = unpack(redis.call('HMGET', feed, 'epoch', 'count'))
epoch, count = epoch or '', tonumber(count or 0)
local missed = count - ARGV[2]
if epoch ~= ARGV[1] or missed < 0 or missed > redis.call('LLEN', changed) then
    return {epoch, count, false}
end
return {epoch, count, missed > 0 and redis.call('LRANGE', changed, -missed, -1) or {}}
""")

# The journal is sound if it is as long as its document says (else it was evicted), and still holds
# what the caller has read (else the server went back to a snapshot, or failed over).
FOLLOW = Script("""
local document, journal = KEYS[1], KEYS[2]
local head = redis.call('HMGET', document, 'version', 'generation', 'length', 'mark', 'lost')
if not head[1] then return false end
local generation, length, lost = tonumber(head[2]), tonumber(head[3]), tonumber(head[5])
local known, read, mark = tonumber(ARGV[1]), tonumber(ARGV[2]), ARGV[3]
if known ~= generation then read = 0 end

local sound = known <= generation and read <= length and redis.call('LLEN', journal) == length
if sound and read > 0 then
    sound = mark == (read == length and head[4] or redis.call('LINDEX', journal, read - 1):sub(1, 8))
end
if not sound then
    generation, length, read, lost = math.max(known, generation) + 1, 0, 0, 1
    redis.call('UNLINK', journal)
    redis.call('HSET', document, 'generation', generation, 'length', 0, 'lost', 1)
end

local entries, room = {}, tonumber(ARGV[4])
while read < length and room > 0 do
    local entry = redis.call('LINDEX', journal, read)
    entries[#entries + 1], mark = entry:sub(9), entry:sub(1, 8)
    read, room = read + 1, room - #entry - 256
end
local more, appended = read < length, #ARGV - 5
if appended > 0 then
    for place = 6, #ARGV do redis.call('RPUSH', journal, ARGV[5] .. ARGV[place]) end
    redis.call('HSET', document, 'length', length + appended, 'mark', ARGV[5])
    local life = length == 0 and redis.call('PTTL', document) or -1
    if life >= 0 then redis.call('PEXPIRE', journal, life + 1) end
    if not more then read, mark = read + appended, ARGV[5] end
end
local pause = redis.call('HGET', KEYS[3], 'version')
return {head[1], generation, read, mark, entries, more and 1 or 0, lost, pause}
""")

_EVENTS = """
local events, by_task = unpack(KEYS)
local first, last = unpack(redis.call('HMGET', events, 'first', 'last'))
first, last = tonumber(first or 1), tonumber(last or 0)
local kept = tonumber(ARGV[1])
local function member(task, number) return string.format('%s:%018.0f', task, number) end
"""

# Numbers start from the clock, so that a cursor from before a loss of the store hides no later event.
ADD_EVENTS = Script(f"""{_EVENTS}{_NOW}
if last == 0 then first, last = now * 1000 + 1, now * 1000 end
for place = 2, #ARGV do
    last = last + 1
    redis.call('HSET', events, last, ARGV[place])
    redis.call('ZADD', by_task, 0, member(ARGV[place]:match('^%x*'), last))
end
for number = first, math.min(last - kept, first + 1000) do
    redis.call('ZREM', by_task, member((redis.call('HGET', events, number) or ''):match('^%x*'), number))
    redis.call('HDEL', events, number)
    first = number + 1
end
redis.call('HSET', events, 'first', first, 'last', last)
""")

EVENTS = Script(f"""{_EVENTS}
local task, after, limit = ARGV[2], math.max(ARGV[3], first - 1, last - kept), tonumber(ARGV[4])
local found = {{}}
local function take(number) found[#found + 1] = {{number, redis.call('HGET', events, number)}} end
if task == '*' then
    for step = 1, math.min(last - after, limit) do take(after + step) end
else
    local from, to = '(' .. member(task, after), '(' .. task .. ';'
    for _, each in ipairs(redis.call('ZRANGEBYLEX', by_task, from, to, 'LIMIT', 0, limit)) do
        take(tonumber(each:sub(-18)))
    end
end
return found
""")

EVENTS_BEFORE = Script(f"""{_EVENTS}
local task, limit = ARGV[2], tonumber(ARGV[4])
local newest, oldest = math.min(ARGV[3] - 1, last), math.max(first, last - kept + 1)
local found = {{}}
local function take(number) found[#found + 1] = {{number, redis.call('HGET', events, number)}} end
if task == '*' then
    for number = newest, math.max(oldest, newest - limit + 1), -1 do take(number) end
else
    local from, to = '[' .. member(task, newest), '[' .. member(task, oldest)
    for _, each in ipairs(redis.call('ZREVRANGEBYLEX', by_task, from, to, 'LIMIT', 0, limit)) do
        take(tonumber(each:sub(-18)))
    end
end
return found
""")

# Gives the milliseconds for which a restart still holds requests back. Some hosts forbid INFO.
GREET = Script(f"""
local server, settling = unpack(KEYS)
local life, connections = unpack(ARGV)
local info = redis.pcall('INFO', 'server')
local run, known = type(info) == 'string' and info:match('run_id:(%x+)'), redis.call('GET', server)
if not run then return connections == '0' and 0 or tonumber(life) end
if run ~= known then
    {_EVEN_IF_FULL}
    if known or connections ~= '0' then redis.call('SET', settling, 1, 'PX', life) end
    redis.call('SET', server, run)
end
return redis.call('PTTL', settling)
""")

# `replicas` lives while any replica runs. The secret matters for longer: tasks are sealed with it.
JOIN = Script(f"""{_NOW}
local identity, replicas, tasks = unpack(KEYS)
local format, secret, ca, life = unpack(ARGV)
local their_format, their_secret = unpack(redis.call('HMGET', identity, 'format', 'secret'))
local their_ca = redis.call('GET', replicas)
if their_format and their_format ~= format then return {{'format', their_format}} end
if their_secret and their_secret ~= secret and (their_ca or redis.call('ZCOUNT', tasks, now, '+inf') > 0) then
    return {{'secret', ''}}
end
if their_ca and their_ca ~= ca then return {{'ca', their_ca}} end
{_EVEN_IF_FULL}
redis.call('HSET', identity, 'format', format, 'secret', secret)
redis.call('SET', replicas, ca, 'EX', life)
redis.call('ZREMRANGEBYSCORE', tasks, 0, now - 1)
return {{'', ''}}
""")

PROBE = Script("redis.call('SET', KEYS[1], 1, 'EX', 1)")

# Gives the policy by which the server evicts keys, if it does and says so.
EVICTION = Script("""
local info = redis.pcall('INFO', 'memory')
if type(info) ~= 'string' or info:match('%smaxmemory:0%s') then return false end
local policy = info:match('maxmemory_policy:([%w-]+)')
return policy ~= 'noeviction' and policy
""")
