-- The notices that await an ack, oldest first. Those given to a consumer are held for it a while.
local HOLD = 30000
admit()
local owner = chosen_owner()
local key = owner and 'inbox:' .. owner or 'inbox'
local reply = { topic = key, runs = {} }

for _, id in ipairs(call('ZRANGE', key, 0, 1999)) do
  local run = get('run', id)
  local held = run.held_until and run.held_until > now and run.holder ~= input.consumer
  if held and input.consumer then
    reply.free_in = math.min(reply.free_in or HOLD, run.held_until - now)
  elseif visible(get('sub', run.subagent_id)) then
    if input.consumer then
      even_when_full()
      run.holder, run.held_until = input.consumer, now + HOLD
      put('run', run)
    end
    collect(run)
    table.insert(reply.runs, run_view(run))
    if #reply.runs == input.limit then break end
  end
end
return reply
