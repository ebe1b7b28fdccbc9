-- Takes a worker's news of a run: facts, a batch of output (ARGV[3]), a timeout, or the ending.
-- The worker sends an ending only when the run's whole tree is gone.
local run = get('run', input.run)
if not run or (input.token and run.token ~= input.token) then return { state = 'lost' } end
local sub, ending = get('sub', run.subagent_id), input.ending
if ending or not input.batch then even_when_full() end
begin(run)

-- A lost run may still add its output, until another run takes over the log.
if input.batch and (not done(run) or sub.blocked == run.id) then add_output(run, input.batch, ARGV[3]) end

if run.state ~= 'running' and run.state ~= 'stopping' then
  if ending then
    confirm_dead(run)
    dispatch()
  end
  return { state = run.state }
end

for field, value in pairs(input.run_facts or {}) do put('run', run)[field] = value end
for field, value in pairs(input.subagent_facts or {}) do put('sub', sub)[field] = value end
if input.run_facts then wake('state:' .. sub.id) end
if input.timeout then request_stop(run, 'timeout', input.timeout) end

if ending then
  local state, error = ending.state, ending.error
  if ending.interrupted and run.stop then
    state = STOPS[run.stop].state
    if state ~= 'timed_out' then error = nil end
  end
  end_active(sub, state, error)
  dispatch()
end
return { state = run.state }
