-- What every client call shares: who may see what, and repeats.
-- input.scope is the owner of a scoped client; input.caller is the run that the call comes from.

local MAX_MESSAGE_BYTES = 16 * 1048576

-- A run id that this store does not know was inherited from a run of some other store.
local caller_run = get('run', input.caller)
local caller = caller_run and get('sub', caller_run.subagent_id)
local scope = caller and caller.owner or input.scope

local function admit()
  if caller and caller_run.state ~= 'running' and not (caller_run.state == 'queued' and caller_run.token) then
    refuse('NotAllowed', 'this call comes from run ' .. caller_run.id .. ', which is '
      .. caller_run.state .. ' and may do nothing more')
  end
end

local function operators_only(what)
  if scope then
    refuse('NotAllowed', what .. ' affects every owner, so a run or a scoped client may not do it')
  end
end

local function visible(sub)
  if not sub or (scope and sub.owner ~= scope) then return false end
  return not caller or has(ancestors(sub), caller)
end

-- The owner that a call is about, which must be one that the client can see.
local function chosen_owner()
  if scope and input.owner and input.owner ~= scope then
    refuse('NotAllowed', 'this client acts for owner ' .. scope .. ' alone')
  end
  return scope or input.owner
end

-- The subagent that an exact id names, and the run if it is a run's id.
local function find(target)
  local run = get('run', target)
  local sub = get('sub', run and run.subagent_id or target)
  if not visible(sub) then
    refuse('NotFound', "no run or subagent has the id '" .. target .. "'"
      .. (caller and ' among the descendants of this run' or '; list shows those that exist'))
  end
  return sub, run
end

local function request_key()
  return table.concat({ 'request', input.request, caller and caller.id or '', chosen_owner() or '' }, ':')
end

-- The result of this request's first arrival, if this is a repeat.
local function earlier_result()
  local first = fetch(request_key())
  if first and first.fingerprint ~= input.fingerprint then
    refuse('KeyConflict', 'this key was first used for a call with other arguments; use a new key')
  end
  return first and first.result
end

local function remember(sub, result)
  store(request_key(), { fingerprint = input.fingerprint, result = result })
  call('SADD', 'requests:' .. sub.id, request_key())
end

-- Refuses a steer, send or retry that the subagent can't take; otherwise counts it.
local function accept_instruction(sub, message)
  local active = get('run', sub.active)
  if active and active.stop == 'kill' then
    refuse('AlreadyKilled', 'subagent ' .. sub.id .. ' is being killed; once that is over, send or retry revives it')
  end
  local bytes = (sub.message_bytes or 0) + math.max(#message, 1024)
  if sub.runs >= MAX_RUNS or bytes > MAX_MESSAGE_BYTES then
    refuse('LimitExceeded', 'subagent ' .. sub.id .. ' has had ' .. MAX_RUNS
      .. ' runs or 16 MiB of messages, the limit; spawn a new one')
  end
  local crowded = sub.parent and not sub.live and family_limit(get('sub', sub.parent))
  if crowded then refuse('LimitExceeded', crowded) end
  sub.message_bytes, sub.killed, sub.force = bytes, nil, input.force or sub.force
end

-- A parent that has seen a child's result needs no waking for it.
local function collect(run)
  for i, id in ipairs(caller and caller.uncollected or {}) do
    if id == run.id then
      even_when_full()
      table.remove(caller.uncollected, i)
      if not caller.uncollected[1] then caller.uncollected = nil end
      put('sub', caller)
      return
    end
  end
end
