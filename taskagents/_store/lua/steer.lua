-- Stops the active run and records its replacement. ARGV[3] is the message.
admit()
local sub, message = find(input.target), ARGV[3]

-- The replacement, and the run whose death it waits for.
local function answer(run)
  local view = run_view(run)
  view.behind = run.state == 'pending' and run_view(get('run', sub.active or sub.blocked)) or nil
  return view
end

local first = earlier_result()
if first then return answer(get('run', first)) end

if sub.killed then
  refuse('AlreadyKilled', 'subagent ' .. sub.id .. ' was killed; once that is over, send or retry revives it')
end
if input.interval and sub.steered_at and now < sub.steered_at + input.interval then
  refuse('LimitExceeded', 'subagent ' .. sub.id .. ' was steered a moment ago; wait '
    .. input.interval / 1000 .. ' s between steers')
end
accept_instruction(sub, message)
even_when_full()
sub.steered_at = now

-- A replacement that has not started takes further messages; otherwise there is a new one.
local active, run = get('run', sub.active), get('run', sub.pending[1])
if active and unclaimed(active) and active.cause == 'steer' then
  run, active = active, nil
elseif run and run.cause == 'steer' then
  table.remove(sub.pending, 1)
else
  run, sub.force = new_run(sub, 'steer'), input.force or nil -- a force goes with the follow-up that asked for it
  if active then
    run.replaces, active.replaced_by, run.terminal = active.id, run.id, active.terminal
    if unclaimed(active) then run.rank = active.rank end
  end
end
clear_pending(sub, 'steer')
if run.state == 'pending' then sub.pending = { run.id } end
add_message(sub, run, 'steer', message)

if active and unclaimed(active) then
  end_active(sub, 'steered')
elseif active then
  request_stop(active, 'steer', input.grace)
  publish_revoke(get('worker', active.worker_id), { active.id }, active.grace)
end
advance(sub)
dispatch()
remember(sub, run.id)
return answer(run)
