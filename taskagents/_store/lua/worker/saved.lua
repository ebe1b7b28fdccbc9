-- Takes a save of a run's workspace (ARGV[3]), or why there is none. With no ARGV[3] and no error,
-- the last save still stands. A save is `final` if the run's tree was dead.
local base = require('base')
local blobs = require('blobs')
local dispatch = require('dispatch')
local log = require('log')
local moves = require('moves')
local states = require('states')
local work = require('work')
local call, get, input, now, put, wake = base.call, base.get, base.input, base.now, base.put, base.wake

local run = get('run', input.run)
if not run then return false end
local sub, number = get('sub', run.subagent_id), work.number_of(run)
local about = sub.work
if about.portable and not input.portable then return false end -- it was moved meanwhile, which needs more

local missing = blobs.first_missing(input.blobs or {})
if missing then base.refuse('NotFound', 'blob ' .. missing .. ' was removed before its save was recorded') end
base.even_when_full()
put('sub', sub)
put('run', run)

if input.error then
  if about.failed < number and about.saved < number then
    about.failed = number
    run.unsaved = input.error .. '; ' .. work.last_save(sub)
    -- A move waits for the last run's save, which has the earlier runs' work too.
    if about.to and number >= about.claimed then moves.drop(about, 'it could not be saved: ' .. run.unsaved) end
    log.emit(run, 'notice', 'its work could not be saved: ' .. run.unsaved)
  end
else
  if number > about.saved then
    if ARGV[3] then
      call('SET', 'save:' .. sub.id, ARGV[3])
      blobs.hold_only(sub.id, input.blobs)
      about.saved_at, about.saved_run = now, run.id
    end
    about.saved = input.final and number or number - 1
    run.unsaved = nil
    for _, problem in ipairs(input.problems or {}) do log.emit(run, 'notice', problem) end
  end
  if input.changes and not run.changes_are_final then
    run.changes, run.changes_are_final = input.changes, input.final
  end
end

-- Its next run may now go elsewhere, or must stay.
local active = get('run', sub.active)
if active and (active.lane or about.to and states.unclaimed(active)) then
  dispatch.requeue(active)
  dispatch.fill_slots()
end
for _, topic in ipairs({ 'state:' .. sub.id, 'inbox', 'inbox:' .. sub.owner }) do wake(topic) end
return true
