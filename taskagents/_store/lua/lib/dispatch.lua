-- Which worker gets which run. A queued run waits in a lane with the runs that need the same kind
-- of worker, and its Celery message goes out only when such a worker has a free slot.
--
-- A run with live descendants lends its slot, and its place under a queue's limit, to runs that
-- are someone's child. So parents that wait for their children can't deadlock.

local BAND = 1e13 -- ranks: steer replacements, then children, then the rest; oldest first in each

local function lane_of(run, sub)
  local need = (sub.agent or '') .. (run.terminal == 'window' and '+window' or '')
  return table.concat({ sub.queue, need, sub.host or '', sub.parent and 'child' or '' }, '|')
end

local function parse_lane(name)
  local queue, agent, window, host, child = string.match(name, '^(.-)|([^+|]*)(.-)|(.-)|(.*)$')
  return { queue = queue, agent = agent, window = window ~= '', host = host, child = child ~= '' }
end

local function get_queue(name)
  return get('queue', name) or { id = name, used = 0, lent = 0 }
end

local function put_queue(queue)
  if queue.used > 0 or queue.limit then
    if not get('queue', queue.id) then call('SADD', 'queues', queue.id) end
    put('queue', queue)
  else
    forget('queue:' .. queue.id)
    call('SREM', 'queues', queue.id)
  end
end

local function reachable(worker)
  return now <= worker.seen + worker.patience
end

local function draining(worker)
  return worker.drained or worker.leaving
end

local function put_worker(worker)
  local room = worker.slots - worker.used + worker.lent
  if room > 0 and reachable(worker) and (worker.lent > 0 or not draining(worker)) then
    call('ZADD', 'free', room, worker.id)
  else
    call('ZREM', 'free', worker.id)
  end
  put('worker', worker)
end

local function all_workers()
  local workers = {}
  for i, id in ipairs(call('ZRANGE', 'workers', 0, -1)) do workers[i] = get('worker', id) end
  return workers
end

local function serves(worker, lane)
  return has(worker.queues, lane.queue)
    and (lane.host == '' or lane.host == worker.host)
    and (lane.agent == '' and worker.commands or has(worker.agents, lane.agent))
    and (worker.window or not lane.window)
end

local function fits(pool, capacity, lane)
  return not capacity or pool.used - (lane.child and pool.lent or 0) < capacity
end

local function count_places(run, used, lent)
  local worker, queue = get('worker', run.worker_id), get_queue(run.queue)
  worker.used, worker.lent = worker.used + used, worker.lent + lent
  queue.used, queue.lent = queue.used + used, queue.lent + lent
  put_worker(worker)
  put_queue(queue)
end

local function update_lending(run, sub)
  local lends = run.worker_id and sub.below > 0 or nil
  if lends ~= run.lends then
    run.lends = lends
    put('run', run)
    count_places(run, 0, lends and 1 or -1)
  end
end

local function rank_lane(name)
  local rank = call('ZRANGE', 'lane:' .. name, 0, 0, 'WITHSCORES')[2]
  if rank then call('ZADD', 'lanes', rank, name) else call('ZREM', 'lanes', name) end
end

local function enter_lane(run)
  run.lane = lane_of(run, get('sub', run.subagent_id))
  put('run', run)
  call('ZADD', 'lane:' .. run.lane, run.rank, run.id)
  rank_lane(run.lane)
end

local function assign(run, worker)
  run.worker_id = worker.id
  put('run', run)
  call('HSET', 'worker:' .. worker.id .. ':runs', run.id, 'offered')
  count_places(run, 1, 0)
  update_lending(run, get('sub', run.subagent_id))
  send_task(run, worker)
end

-- Takes a run out of its lane or its slot.
local function release(run)
  if run.lane then
    call('ZREM', 'lane:' .. run.lane, run.id)
    rank_lane(run.lane)
  elseif run.worker_id then
    call('HDEL', 'worker:' .. run.worker_id .. ':runs', run.id)
    count_places(run, -1, run.lends and -1 or 0)
  end
  run.lane, run.worker_id, run.lends = nil, nil, nil
  put('run', run)
end

local function freest_worker(lane)
  local queue = get_queue(lane.queue)
  if not fits(queue, queue.limit, lane) then return nil end
  for _, id in ipairs(call('ZREVRANGE', 'free', 0, -1)) do
    local worker = get('worker', id)
    -- A draining worker is in "free" only while a parent on it waits, and then for children alone.
    if reachable(worker) and serves(worker, lane) and fits(worker, worker.slots, lane)
      and (lane.child or not draining(worker)) then
      return worker
    end
  end
end

local function dispatch()
  local stuck = 0
  while call('EXISTS', 'free') == 1 do
    local name = call('ZRANGE', 'lanes', stuck, stuck)[1]
    if not name then return end
    local worker = freest_worker(parse_lane(name))
    if worker then
      local run = get('run', call('ZRANGE', 'lane:' .. name, 0, 0)[1])
      release(run)
      assign(run, worker)
    else
      stuck = stuck + 1
    end
  end
end
