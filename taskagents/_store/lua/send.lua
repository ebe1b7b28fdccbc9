-- Queues a follow-up. ARGV[3] is the message; without one, this is a retry.
local MAX_FOLLOW_UPS = 20

admit()
local sub, message = find(input.target), ARGV[3]
local first = earlier_result()
if first then return run_view(get('run', first)) end

local active, head = get('run', sub.active), get('run', sub.pending[1])
if #sub.pending - (head and interrupts(head) and 1 or 0) >= MAX_FOLLOW_UPS then
  refuse('LimitExceeded', 'subagent ' .. sub.id .. ' has ' .. MAX_FOLLOW_UPS
    .. ' follow-ups queued, the limit; wait for one, or steer to clear them')
end
accept_instruction(sub, message or '')

-- A forced retry of a run that only waits sets that run going.
local run = not message and (active or head)
if run and not (input.force and (run.state == 'pending' or unclaimed(run))) then
  refuse('StillRunning', 'run ' .. run.id .. ' is ' .. run.state .. '; wait for it, or steer or kill it')
end
unless_full()
run = run or add_follow_up(sub, message and 'send' or 'retry', message)
advance(sub)
dispatch()
remember(sub, run.id)
return run_view(run)
