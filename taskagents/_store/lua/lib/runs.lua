-- The life of a run. Only move() writes a state, and only along these edges.

local EDGES = {
  pending = { 'queued', 'killed' },
  queued = { 'running', 'killed', 'steered' },
  running = { 'stopping', 'succeeded', 'failed', 'lost' },
  stopping = { 'killed', 'steered', 'timed_out', 'lost', 'succeeded', 'failed' },
}
local STOPS = {
  timeout = { strength = 1, state = 'timed_out' },
  steer = { strength = 2, state = 'steered' },
  kill = { strength = 3, state = 'killed' },
}
local MAX_RUNS = 1000

local function done(run)
  return not EDGES[run.state]
end

local function move(run, state)
  assert(has(EDGES[run.state] or {}, state), 'a run cannot go from ' .. run.state .. ' to ' .. state)
  run.state = state
  put('run', run)
  emit(run, 'state', state)
  wake('state:' .. run.subagent_id)
end

local function unclaimed(run)
  return run.state == 'queued' and not run.token
end

local function interrupts(run)
  return run.cause == 'steer' or run.cause == 'takeover'
end

local function live_viewers(run)
  local viewers = {}
  for name, viewer in pairs(run.attendance or {}) do
    if viewer.expires > now then viewers[name] = viewer end
  end
  return viewers
end

-- A claimed run shows as running from its worker's first report on, so that it has its PID by
-- then. Whatever else befalls it first must take that step itself.
local function begin(run)
  if run.state == 'queued' and run.token then
    move(run, 'running')
    reindex(get('sub', run.subagent_id))
    observe('start', now - run.queued_at)
  end
end

local function new_run(sub, cause)
  sub.runs = sub.runs + 1
  return put('run', {
    id = run_id(sub, sub.runs), subagent_id = sub.id, owner = sub.owner, queue = sub.queue,
    cause = cause, state = 'pending', created_at = now, terminal = sub.terminal,
  })
end

local function add_message(sub, run, kind, text)
  call('RPUSH', 'messages:' .. sub.id, text)
  emit(run, kind, text)
end

local function add_follow_up(sub, cause, message)
  local run = new_run(sub, cause)
  if message then call('SET', 'message:' .. run.id, message) end
  table.insert(sub.pending, run.id)
  return run
end

local function conclude(run, state, error)
  release(run)
  run.ended_at, run.error, run.attendance = now, error, nil
  if run.terminal then call('DEL', 'keys:' .. run.id) end
  move(run, state)
  count_ending(run)
  if state == 'steered' then return end
  call('ZADD', 'inbox', meta.seq, run.id)
  call('ZADD', 'inbox:' .. run.owner, meta.seq, run.id)
  wake('inbox')
  wake('inbox:' .. run.owner)
end

local function clear_pending(sub, by)
  local ids = sub.pending
  sub.pending = {}
  for _, id in ipairs(ids) do
    call('DEL', 'message:' .. id)
    local message = 'cleared by a ' .. by .. ' before it started'
    conclude(get('run', id), 'killed', { code = 'cleared', message = message, retryable = false })
  end
  return #ids
end

local function host_is_up(host, ability)
  for _, worker in ipairs(all_workers()) do
    if worker.host == host and reachable(worker) and (not ability or worker[ability]) then return true end
  end
  return false
end

-- Carries out force=True as soon as there is something to force.
local function apply_force(sub)
  local active = get('run', sub.active)
  if active and not unclaimed(active) then return end
  sub.blocked = nil -- the run stays unconfirmed, for its host to clear should that come back
  if sub.host and not host_is_up(sub.host) then
    set_indexed(sub, 'host', nil)
    sub.conversation = nil -- it is on that host's disk
    if sub.private then sub.cwd = nil end
    if active then
      release(active)
      enter_lane(active)
    end
  end
  sub.force = nil
end

-- Queues the next run if the previous tree is gone. `freed` is the worker whose slot that left.
local function advance(sub, freed)
  if sub.force then apply_force(sub) end
  if not sub.active and not sub.blocked and sub.pending[1] then
    local run = get('run', table.remove(sub.pending, 1))
    local message = run.cause ~= 'spawn' and call('GET', 'message:' .. run.id)
    if message then
      call('DEL', 'message:' .. run.id)
      add_message(sub, run, run.cause, message)
    end
    sub.active, run.queued_at = run.id, now
    move(run, 'queued')
    run.rank = run.rank or meta.seq + (run.replaces and 0 or sub.parent and BAND or 2 * BAND)
    if run.replaces and freed and reachable(freed) and not freed.closing
      and serves(freed, parse_lane(lane_of(run, sub))) then
      assign(run, freed) -- a steer keeps its slot and its place under the limit, in a drain too
    else
      enter_lane(run)
    end
  end
  reindex(sub)
end

-- Gives an idle agent the results of the children that it never asked about, in one follow-up.
local function wake_parent(sub)
  if sub.live or sub.killed or not sub.uncollected or sub.runs >= MAX_RUNS
    or not has({ 'succeeded', 'failed' }, sub.state) then
    return
  end
  local parts, room = { 'Subagents that you started have ended.' }, 524288
  for _, id in ipairs(sub.uncollected) do
    local run = get('run', id)
    if run then
      local child = get('sub', run.subagent_id)
      local text = (run.error and run.error.message .. '\n' or '') .. (run.result or '')
      if #text > room then text = '(The result is too long to show here. Ask for its output.)' end
      room = room - #text
      parts[#parts + 1] = '## ' .. (child.label or 'Subagent') .. ' (' .. id .. '): ' .. run.state .. '\n' .. text
    end
  end
  sub.uncollected = nil
  add_follow_up(sub, 'wake', table.concat(parts, '\n\n'))
  advance(sub)
end

-- Ends the subagent's active run, whose tree is gone unless `unconfirmed`.
local function end_active(sub, state, error, unconfirmed)
  local run = get('run', sub.active)
  local worker = get('worker', run.worker_id)
  begin(run)
  if unconfirmed then
    run.lost_by, sub.blocked = worker.id, run.id
    call('SADD', 'worker:' .. worker.id .. ':lost', run.id)
  end
  conclude(run, state, error)
  sub.active, sub.last = nil, run.id
  advance(sub, worker)
  wake_parent(sub)

  local parent = get('sub', sub.parent)
  if parent and parent.agent and state ~= 'killed' and run.stop ~= 'kill' and not run.replaced_by then
    parent.uncollected = parent.uncollected or {}
    table.insert(parent.uncollected, run.id)
    put('sub', parent)
    wake_parent(parent)
  end
end

-- Records a stop request on a started run. The strongest reason and the shortest grace stand.
local function request_stop(run, reason, grace)
  begin(run)
  if not run.stop or STOPS[reason].strength > STOPS[run.stop].strength then
    run.stop, run.stop_at = reason, now
  end
  run.grace = math.min(run.grace or grace, grace)
  put('run', run)
  call('HSET', 'worker:' .. run.worker_id .. ':runs', run.id, tostring(run.grace))
  if run.state == 'running' then
    move(run, 'stopping')
    reindex(get('sub', run.subagent_id))
  end
end
