-- A subagent's log. An entry is "<seq> <type> <run id> <time> <size> <JSON list of events>", where
-- the type is e (an event of ours), o (a batch of output) or g (a gap). It is a sorted set and not
-- a stream so that a gap can stand exactly where the dropped output was.

local FEED_LENGTH = 10000
local LEAST_SIZE = 64 -- what a tiny batch counts as, so that a size limit also bounds their number

local function log_key(sub_id)
  return 'log:' .. sub_id
end

local function write_entry(run, seq, type, size, events)
  local entry = table.concat({ seq, type, run.id, now, size, events }, ' ')
  call('ZADD', log_key(run.subagent_id), seq, entry)
  return entry
end

local function parse_entry(entry)
  local seq, type, run_id, size = string.match(entry, '^(%d+) (%a) (%S+) %d+ (%d+) ')
  return tonumber(seq), type, run_id, tonumber(size)
end

local function append(run, type, size, events)
  local seq, owner = next_seq(), get('owner', run.owner)
  local entry = write_entry(run, seq, type, size, events)
  local feed = 'feed:' .. owner.id
  call('ZADD', feed, seq, seq .. ' ' .. run.subagent_id)
  if call('ZCARD', feed) > FEED_LENGTH + 100 then
    owner.trimmed = tonumber(call('ZRANGE', feed, 100, 100, 'WITHSCORES')[2])
    call('ZREMRANGEBYRANK', feed, 0, 100)
    put('owner', owner)
  end
  wake('log:' .. run.subagent_id)
  wake('owner:' .. owner.id)
  return seq, entry
end

local function emit(run, kind, text, data)
  append(run, 'e', 0, cjson.encode({ { kind, text, data } }))
end

-- The last entries of a log, up to about `size` bytes; with `only_output`, of what was printed.
local function log_tail(sub, size, only_output)
  local entries, stop = {}, '+inf'
  if only_output then
    if not sub.printed then return entries end
    stop = get('run', sub.printed).out.last
  end
  for _ = 1, 1000 do
    local entry = size > 0 and call('ZREVRANGEBYSCORE', log_key(sub.id), stop, 0, 'LIMIT', 0, 1)[1]
    if not entry then break end
    local seq, type = parse_entry(entry)
    if type == 'o' or not only_output then
      table.insert(entries, 1, entry)
      size = size - #entry
    end
    stop = seq - 1
  end
  return entries
end

-- Drops the run's oldest output while too_much() holds, and leaves one gap in its place.
local function trim_output(run, too_much)
  local out, key, last = run.out, log_key(run.subagent_id), nil
  while out.size > 0 and too_much() do
    local entry = call('ZRANGEBYSCORE', key, out.from, '+inf', 'LIMIT', 0, 1)[1]
    local seq, type, _, size = parse_entry(entry)
    out.from = seq + 1
    if type == 'o' then
      call('ZREMRANGEBYSCORE', key, seq, seq)
      out.size, out.dropped = out.size - math.max(size, LEAST_SIZE), out.dropped + size
      out.stored, meta.output = out.stored - #entry, meta.output - #entry
      last = seq
    end
  end
  if out.size == 0 then call('ZREM', 'outputs', run.id) end
  if not last then return end
  if out.gap then call('ZREMRANGEBYSCORE', key, out.gap, out.gap) end
  out.gap = last
  local text = out.dropped .. ' bytes of earlier output were dropped'
  write_entry(run, last, 'g', 0, cjson.encode({ { 'gap', text, { bytes = out.dropped } } }))
  put('run', run)
  store('meta', meta)
end

-- batch: number (a repeat is ignored), size, and the limits for one run and for all.
local function add_output(run, batch, events)
  if run.out and batch.number <= run.out.number then return end
  local seq, entry = append(run, 'o', batch.size, events)
  local out = run.out or { first = seq, from = seq, size = 0, stored = 0, dropped = 0 }
  if not run.out then put('sub', get('sub', run.subagent_id)).printed = run.id end
  if out.size == 0 then call('ZADD', 'outputs', seq, run.id) end
  out.number, out.last = batch.number, seq
  out.size = out.size + math.max(batch.size, LEAST_SIZE)
  out.stored, meta.output = out.stored + #entry, meta.output + #entry
  run.out = out
  put('run', run)

  trim_output(run, function() return out.size > batch.run_limit end)
  local function over_total() return meta.output > batch.total_limit end
  for _ = 1, 1000 do
    local oldest = over_total() and call('ZRANGE', 'outputs', 0, 0)[1]
    if not oldest then break end
    trim_output(get('run', oldest), over_total)
  end
end
