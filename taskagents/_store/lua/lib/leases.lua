-- What becomes of a worker that falls silent, or is known to be dead.

local function worker_runs(worker)
  local runs = {}
  for i, id in ipairs(call('HKEYS', 'worker:' .. worker.id .. ':runs')) do runs[i] = get('run', id) end
  return runs
end

local function take_back_offers(worker)
  for _, run in ipairs(worker_runs(worker)) do
    if unclaimed(run) then
      release(run)
      enter_lane(run)
      wake('state:' .. run.subagent_id)
    end
  end
  call('DEL', 'celery:worker.' .. worker.id)
end

local function remove_worker(worker)
  call('ZREM', 'workers', worker.id)
  call('ZREM', 'free', worker.id)
  call('DEL', 'worker:' .. worker.id .. ':load')
  forget('worker:' .. worker.id)
end

local function confirm_dead(run)
  if not run.lost_by then return end
  local sub = get('sub', run.subagent_id)
  call('SREM', 'worker:' .. run.lost_by .. ':lost', run.id)
  call('ZADD', 'workers', 'XX', now, run.lost_by) -- the next sweep may now forget that worker
  put('run', run).lost_by = nil
  if sub.blocked == run.id then sub.blocked = nil end
  wake('state:' .. sub.id)
  advance(sub)
end

local function sweep_worker(worker)
  if reachable(worker) then return worker.seen + worker.patience + 1 end
  put_worker(worker)
  take_back_offers(worker)
  if now <= worker.seen + worker.lease then return worker.seen + worker.lease + 1 end
  -- After an outage every lease has expired. The delay lets the workers speak first.
  worker.overdue = worker.overdue or now
  local verdict = worker.overdue + math.ceil(worker.lease / 4)
  if now < verdict then return verdict end

  for _, run in ipairs(worker_runs(worker)) do
    local message = 'worker ' .. worker.name .. ' on ' .. worker.host .. ' was silent for its whole lease'
    end_active(get('sub', run.subagent_id), 'lost', { code = 'worker_lost', message = message, retryable = true }, true)
  end
  if call('EXISTS', 'worker:' .. worker.id .. ':lost') == 1 then return '+inf' end
  remove_worker(worker)
end

local function sweep()
  for _, id in ipairs(call('ZRANGEBYSCORE', 'workers', '-inf', now)) do
    local due = sweep_worker(get('worker', id))
    if due then call('ZADD', 'workers', due, id) end
  end
end
