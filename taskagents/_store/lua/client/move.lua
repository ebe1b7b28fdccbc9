-- Sends a subagent's next run to another host. A run that has started is stopped, and replaced.
local access = require('access')
local base = require('base')
local celery = require('celery')
local dispatch = require('dispatch')
local indexes = require('indexes')
local lifecycle = require('lifecycle')
local moves = require('moves')
local portable = require('portable')
local requests = require('requests')
local roster = require('roster')
local saves = require('saves')
local states = require('states')
local subagents = require('subagents')
local views = require('views')
local work = require('work')
local get, input, put, refuse = base.get, base.input, base.put, base.refuse

local MESSAGE = 'You were interrupted and moved to another host, with your files. Your background'
  .. ' processes and the files that git ignores did not come along. Go on where you were.'

local function view_of(result)
  local view = views.run(get('run', result.run))
  view.move, view.behind = result.move, result.behind and views.run(get('run', result.behind))
  return view
end

access.admit()
local sub = access.find(input.target)
local first = requests.earlier_result()
if first then return view_of(first) end
if not sub.private then
  refuse('InvalidInput', 'subagent ' .. sub.id .. ' works in a folder of its own, ' .. sub.cwd
    .. ', so it stays on its host; to take the work elsewhere, spawn with that folder as repo')
end

local about = portable.plan(sub)
if input.host and input.host == sub.host and not about.to then return views.run(subagents.current_run(sub)) end
moves.begin(sub, about, input.host)
about.pinned = about.pinned and input.host and true

if about.claimed > about.saved and not sub.blocked and not roster.host_is_up(about.home, 'git') then
  refuse('InvalidInput', 'no worker on ' .. about.home .. ' can save subagent ' .. sub.id
    .. '; it takes one that is up, has git, and is of this release')
end
local active = get('run', sub.active)
local started = active and not states.unclaimed(active)
local needs = about.needs .. (sub.needs or '')
local lane = { queue = work.queue_of(sub), agent = sub.agent or '', host = about.to or '', needs = needs }
if (active or input.host) and not roster.any_takes(lane) then
  refuse('InvalidInput', (input.host and "no worker on host '" .. input.host .. "'" or 'no worker on another host')
    .. ' can take subagent ' .. sub.id .. ', so it was left alone')
end
-- A run with an exit code is only being saved, and a replacement would do its work again.
local interrupts = started and not active.stop and type(active.exit_code) ~= 'number'
if interrupts then requests.accept_instruction(sub, MESSAGE) end

base.even_when_full()
portable.adopt(sub, about)
indexes.set_field(sub, 'queue', work.queue_of(sub) .. work.MARK)
if about.home then put('run', work.last_claimed(sub)).side_folder = about.folder .. 'side' end
saves.request(sub)

if interrupts then
  local run = lifecycle.new_run(sub, 'move')
  run.follows, run.replaces, active.replaced_by = active.id, active.id, run.id
  table.insert(sub.pending, 1, run.id)
  lifecycle.add_message(sub, run, 'steer', MESSAGE)
  lifecycle.request_stop(active, 'steer', input.grace)
  celery.publish_revoke(get('worker', active.worker_id), { active.id }, active.grace)
elseif active and not started then
  dispatch.requeue(active)
  dispatch.fill_slots()
end
local run = started and get('run', sub.pending[1]) or subagents.current_run(sub)
local result = { run = run.id, move = about.moves, behind = started and active.id or sub.blocked }
requests.remember(sub, result)
return view_of(result)
