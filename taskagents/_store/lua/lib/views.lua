-- Records as the client's models want them.

local function why_no_worker(lane)
  local queue, found = get_queue(lane.queue), nil
  if not fits(queue, queue.limit, lane) then
    return "queue '" .. lane.queue .. "' is at its limit of " .. queue.limit .. ' running'
  end
  for _, id in ipairs(call('ZRANGE', 'workers', 0, -1)) do
    local worker = get('worker', id)
    if reachable(worker) and serves(worker, lane) then
      if not draining(worker) then return 'every slot is busy' end
      found = 'every worker that could take it is draining'
    end
  end
  return found or 'no worker' .. (lane.host ~= '' and " on host '" .. lane.host .. "'" or '')
    .. (lane.agent ~= '' and " offers agent '" .. lane.agent .. "'" or ' runs commands')
    .. (lane.window and ' in a window' or '') .. " for queue '" .. lane.queue .. "'"
end

local function why_waiting(run, sub)
  if run.lane then return why_no_worker(parse_lane(run.lane)) end
  if run.state == 'queued' then return 'on its way to worker ' .. get('worker', run.worker_id).name end
  if run.state ~= 'pending' then return nil end
  if sub.active then return 'behind run ' .. sub.active end
  return 'run ' .. sub.blocked .. ' is lost, and host ' .. get('run', sub.blocked).host
    .. ' has not confirmed it dead; force starts without that proof'
end

local function run_view(run)
  local sub = get('sub', run.subagent_id)
  local view = { label = sub.label, waiting = why_waiting(run, sub), unconfirmed = run.lost_by ~= nil }
  for field, value in pairs(run) do view[field] = value end
  view.viewers = 0
  for _ in pairs(live_viewers(run)) do view.viewers = view.viewers + 1 end
  return view
end

local function subagent_view(sub)
  local runs = {}
  for n = 1, sub.runs do runs[n] = run_view(get('run', run_id(sub, n))) end
  return {
    record = sub, runs = runs, current = current_run(sub).id,
    children = call('ZRANGE', 'index:parent:' .. sub.id, 0, -1),
  }
end
