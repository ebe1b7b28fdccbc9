-- Seeing to it that every workspace is saved once its tree is dead, by any worker of its host.
local base = require('base')
local fleet = require('fleet')
local moves = require('moves')
local roster = require('roster')
local subagents = require('subagents')
local work = require('work')
local call, get, put = base.call, base.get, base.put

local saves = {}

function saves.request(sub)
  if work.is_unsaved(sub) then call('SADD', 'unsaved:' .. sub.work.home, sub.id) end
end

local function has_saver(sub)
  local saver = get('worker', sub.work.saver)
  return saver and fleet.reachable(saver)
end

function saves.can_be_made(sub)
  return has_saver(sub) or roster.host_is_up(sub.work.home, 'work')
end

function saves.under_way(sub)
  return work.awaiting_save(sub) and saves.can_be_made(sub)
end

-- Whether a save is under way, for a client that will wait for it.
function saves.see_to(sub)
  if not saves.under_way(sub) then return false end
  base.even_when_full()
  saves.request(sub) -- a script of the first release may have recorded the ending
  return true
end

-- The runs whose saves are this worker's to make. It takes over those of its host's dead workers.
function saves.assigned_to(worker)
  local key, runs = 'unsaved:' .. worker.host, {}
  for _, id in ipairs(call('SRANDMEMBER', key, 50)) do
    local sub = get('sub', id)
    if not (sub and sub.work.home == worker.host and work.awaiting_save(sub) == sub.work.claimed) then
      call('SREM', key, id)
    elseif sub.work.saver == worker.id or not has_saver(sub) then
      put('sub', sub).work.saver = worker.id
      runs[#runs + 1] = work.last_claimed(sub).id
    end
  end
  return runs
end

-- `folder` is what the worker would call a new one. Each stay on a host has its own, so that a
-- subagent never comes back to a stale checkout. Returns what undo_claim needs.
function saves.on_claim(sub, run, worker, folder)
  local about = sub.work
  local undo = { home = about.home, folder = about.folder, before = about.before, to = about.to }
  undo.claimed_run = about.claimed_run
  if about.to and about.to ~= worker.host and work.is_unsaved(sub) then
    moves.drop(about, 'run ' .. run.id .. ' did not wait for the save of run ' .. work.last_claimed(sub).id)
  end
  if about.home ~= worker.host then
    about.stays = (about.stays or 0) + 1
    about.home, about.folder = worker.host, folder .. (about.stays > 1 and 'x' .. about.stays or '')
    if sub.private then sub.cwd = about.folder end
  end
  run.turn, about.claimed_run = math.max(work.number_of(run), about.claimed + 1), run.id
  about.before, about.claimed, about.saver, about.to = about.claimed, run.turn, worker.id, nil
  run.side_folder = about.folder .. 'side'
  return undo
end

function saves.undo_claim(sub, run, undo)
  local about = sub.work
  if about.folder ~= undo.folder then
    subagents.have_host_remove(about.home, about.folder)
    subagents.have_host_remove(about.home, run.side_folder)
    if sub.private then sub.cwd = undo.home and undo.folder end
  end
  about.claimed, about.before = about.before, undo.before
  local to = about.to or undo.to -- a move may have come since the claim
  if to then moves.aim(about, to) end
  about.home, about.folder, about.claimed_run, run.side_folder = undo.home, undo.folder, undo.claimed_run, nil
  saves.request(sub)
end

-- For force: whatever its home has not saved is given up.
function saves.abandon(sub)
  local about = sub.work
  local text = 'host ' .. about.home .. ' is gone, and ' .. work.last_save(sub)
  if work.is_unsaved(sub) then put('run', work.last_claimed(sub)).unsaved = text end
  about.saved, about.home, about.pinned = about.claimed, nil, nil
  return text
end

-- Why the work of a run that has ended is not in the last save, or nil.
function saves.why_unsaved(sub, run)
  if run.unsaved or not (run.ended_at and work.is_unsaved(sub)) then return run.unsaved end
  if work.number_of(run) == sub.work.claimed and not saves.under_way(sub) then
    return 'host ' .. sub.work.home .. ' has not saved it, and ' .. work.last_save(sub)
  end
end

return saves
