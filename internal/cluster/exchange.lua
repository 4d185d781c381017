-- One host's exchange with its fleet: a request in, an answer out, both JSON (see server.go).
--
-- Each host has a claim on each of its limits, and each limit has totals over its claims. A host
-- takes its old claim out of the totals and puts a new one in, so no step visits the other hosts.
-- Shares are whole parts of WHOLE, which keeps the totals exact. Times are in milliseconds.

local TOTALS, HOSTS, DEADLINES = KEYS[1], KEYS[2], KEYS[3]
local FLEET = 'fleet' -- the field of TOTALS that is not a limit

local WHOLE = 1e9
local HEADROOM = 1.03 -- lets a caller that adapts to its share grow it
local RESERVE = 0.01 -- of an even share, kept by an idle host so that its first call passes
local LATE = 1000 -- past its interval, a host has given up on the server, or died
local OUTAGE = 3000 -- past the interval with no host heard, the records are stale
local GRACE = 5000 -- how long a silent host is provided for, and a lost fleet waited for
local SWEEP = 100 -- deadlines handled in one exchange, so that a mass crash cannot stall the server

local request = cjson.decode(ARGV[1])
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function read(key, field)
  local text = redis.call('HGET', key, field)
  return text and cjson.decode(text)
end

local totals = {} -- those that this exchange touches

local function totals_of(limit)
  totals[limit] = totals[limit] or read(TOTALS, limit)
    or { hosts = 0, hungry = 0, sated = 0, granted = 0, rates = {} }
  return totals[limit]
end

-- Adds a claim to a limit's totals, or with sign -1 takes it out.
local function tally(limit, claim, sign)
  local t = totals_of(limit)
  t.hosts = t.hosts + sign
  t.granted = t.granted + sign * claim.grant
  if claim.hungry then
    t.hungry = t.hungry + sign
  else
    t.sated = t.sated + sign * claim.need
  end
  local holders = (t.rates[claim.rate] or 0) + sign
  t.rates[claim.rate] = holders > 0 and holders or nil
end

local function withdraw(host)
  for limit, claim in pairs(host.claims) do
    tally(limit, claim, -1)
  end
end

local function store(id, host, deadline)
  redis.call('HSET', HOSTS, id, cjson.encode(host))
  redis.call('ZADD', DEADLINES, deadline, id)
end

local function forget(id)
  redis.call('HDEL', HOSTS, id)
  redis.call('ZREM', DEADLINES, id)
end

-- Starts afresh when a key is missing, the whole fleet was silent, or the clock stepped back.
local function open_fleet()
  local fleet = read(TOTALS, FLEET)
  if fleet and now > fleet.at - LATE and now < fleet.stale and redis.call('EXISTS', HOSTS, DEADLINES) == 2 then
    return fleet
  end
  redis.call('UNLINK', TOTALS, HOSTS, DEADLINES)
  return { since = now, stale = now, expected = 0 }
end

-- A silent host is either cut off, and so at an even share, or dead, with its kernel still at its
-- last grant. The larger of the two is set aside for it until GRACE has passed.
local function sweep()
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', DEADLINES, '-inf', now, 'LIMIT', 0, SWEEP)) do
    local host = read(HOSTS, id)
    withdraw(host)
    if host.silent then
      forget(id)
    else
      host.silent = true
      for limit, claim in pairs(host.claims) do
        claim.hungry = false
        claim.need = math.max(claim.grant, math.floor(WHOLE / (totals_of(limit).hosts + 1)))
        tally(limit, claim, 1)
      end
      store(id, host, now + GRACE)
    end
  end
end

-- Rates stay text, so that they come back digit for digit.
local function lowest_rate(t, lowest)
  for rate in pairs(t.rates) do
    if tonumber(rate) < tonumber(lowest) then
      lowest = rate
    end
  end
  return lowest
end

-- Returns a host's max-min fair share given the others' totals, and whether it needs more.
-- Sated hosts get what they need, and hungry ones split the rest evenly.
local function fair_share(others, need)
  local hosts = others.hosts + 1
  local level = math.max((WHOLE - others.sated) / (others.hungry + 1), WHOLE / hosts)
  if need > level then
    return level, true
  end
  if others.hungry > 0 then
    return need, false
  end
  -- What nobody needs is handed out too: by need when there is little of it, evenly when much.
  local slack = math.max(0, 1 - (others.sated + need) / WHOLE)
  return need + slack * need + slack * slack * WHOLE / hosts, false
end

-- Returns a host's new claim on a limit, and the answer for it.
local function allot(ask, old, relearning)
  local others = totals_of(ask.limit)
  local hosts = others.hosts + 1
  local claim = { rate = ask.rate, fleet_rate = lowest_rate(others, ask.rate) }
  local rate = tonumber(claim.fleet_rate)

  -- An agent that has just started has no reading of its demand yet.
  claim.demand = ask.demand or (old and old.demand) or rate / hosts
  claim.need = math.ceil(WHOLE * math.min(1, math.max(HEADROOM * claim.demand / rate, RESERVE / hosts)))

  local target
  target, claim.hungry = fair_share(others, claim.need)
  if relearning then
    hosts = math.max(hosts, ask.hosts)
    target = WHOLE / hosts
  end
  -- A share grows only by what others have already given up.
  claim.grant = math.floor(math.min(target, WHOLE - others.granted))
  tally(ask.limit, claim, 1)

  local share = claim.grant / WHOLE
  if not old and (relearning or claim.grant + 1 < target) then
    -- Others have yet to make room, or to say what they hold. For one interval the newcomer
    -- keeps what it came with, which neither refuses all of its callers nor adds to the load.
    share = math.min(target / WHOLE, ask.held)
  end
  return claim, { share = share, hosts = hosts, fleet_rate = claim.fleet_rate }
end

-- The interval stretches with the fleet's work, which keeps the server's load level.
local function interval_for(hosts, limits)
  return math.min(30000, math.max(200, math.ceil(hosts * (4 + limits) / 10)))
end

local function close_fleet(fleet)
  for limit, t in pairs(totals) do
    if t.hosts > 0 then
      redis.call('HSET', TOTALS, limit, cjson.encode(t))
    else
      redis.call('HDEL', TOTALS, limit)
    end
  end
  fleet.at = now
  redis.call('HSET', TOTALS, FLEET, cjson.encode(fleet))
  for _, key in ipairs(KEYS) do
    redis.call('PEXPIRE', key, fleet.stale - now + GRACE)
  end
end

local fleet = open_fleet()
sweep()
local before = read(HOSTS, request.host)
if before then
  withdraw(before)
end

if request.leave then
  forget(request.host)
  fleet.expected = math.max(0, fleet.expected - 1)
  close_fleet(fleet)
  return '{}'
end

local hosts = redis.call('HLEN', HOSTS) + (before and 0 or 1)
if not before then
  fleet.expected = math.max(fleet.expected, request.hosts)
end
local relearning = hosts < fleet.expected and now < fleet.since + GRACE + interval_for(fleet.expected, #request.asks)
if relearning then
  hosts = fleet.expected
end

local host = { seen = now, report = request.report, claims = {} }
local answer = { hosts = hosts, relearning = relearning, interval = interval_for(hosts, #request.asks), grants = {} }
for _, ask in ipairs(request.asks) do
  host.claims[ask.limit], answer.grants[ask.limit] = allot(ask, before and before.claims[ask.limit], relearning)
end

store(request.host, host, now + answer.interval + LATE)
fleet.stale = math.max(fleet.stale, now + answer.interval + OUTAGE)
close_fleet(fleet)
return cjson.encode(answer)
