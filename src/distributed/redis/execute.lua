-- Executes transactions on sorted sets whose scores are expiry times in Unix milliseconds.
--
-- KEYS[i] is the set of action i. ARGV[1] is MAX_TTL in milliseconds and ARGV[2] the transaction
-- count. Each action then has five arguments: transaction index, action name, member, two numbers.

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local max_ttl = tonumber(ARGV[1])
-- A later expiry is invalid data, or precedes a large backward step of the clock.
local max_expiry = now + 2 * max_ttl
local actions = {}

function actions.insert(key, member, ttl, capacity)
  redis.call('ZREMRANGEBYSCORE', key, '-inf', now)
  if ttl >= 0 then
    redis.call('ZREMRANGEBYSCORE', key, max_expiry + 1, '+inf')
  end
  if redis.call('ZCARD', key) >= capacity and not redis.call('ZSCORE', key, member) then
    return nil
  end
  local added_count = redis.call('ZADD', key, ttl >= 0 and now + ttl or '+inf', member)
  if ttl >= 0 then
    redis.call('PEXPIRE', key, max_ttl)
  end
  return added_count
end

function actions.remove(key, member)
  redis.call('ZREM', key, member)
  return 0
end

function actions.clear(key)
  redis.call('UNLINK', key)
  return 0
end

function actions.count(key, _, min_count, max_count)
  local count = redis.call('ZCOUNT', key, now + 1, max_expiry)
  return count >= min_count and count <= max_count and count or nil
end

function actions.list(key, _, limit)
  return redis.call('ZRANGE', key, now + 1, '+inf', 'BYSCORE', 'LIMIT', 0, limit)
end

-- A key of another type would otherwise fail every later exchange.
local invalid_key_count = 0
for _, key in ipairs(KEYS) do
  local key_type = redis.call('TYPE', key).ok
  if key_type ~= 'zset' and key_type ~= 'none' then
    invalid_key_count = invalid_key_count + redis.call('UNLINK', key)
  end
end
if invalid_key_count > 0 then
  return redis.error_reply('ERR deleted ' .. invalid_key_count .. ' keys under the key prefix that were not sorted sets')
end

local replies = {}
for index = 1, tonumber(ARGV[2]) do
  replies[index] = {}
end
local rejected_index
for action_index, key in ipairs(KEYS) do
  local offset = 5 * action_index - 2
  local index, name, member, first_number, second_number = unpack(ARGV, offset, offset + 4)
  if index ~= rejected_index then
    local reply = actions[name](key, member, tonumber(first_number), tonumber(second_number))
    if reply then
      table.insert(replies[index + 1], reply)
    else
      rejected_index = index
    end
  end
end
return replies
