-- Questions about a subagent's `work`, which it has if it was given a repository, files or the like.
-- Its runs are counted by number_of, which grows with each claim:
--   claimed, before   the last two runs that a worker claimed
--   saved             the last run whose workspace is in save:ID as that run left it
--   failed            the last run whose save failed
-- `home` is the host that has the workspace, `saver` the worker that is to save it, and `to` where a
-- move sends it: a host, or "!HOST" for any other. See moves.lua for the other fields of a move.
local base = require('base')
local subagents = require('subagents')
local get, now = base.get, base.now

local work = {}

-- Added to the queue's name in the record. No worker of the first release serves such a queue, so
-- none is given these runs, whichever release's script queues them.
work.MARK = '+'

function work.queue_of(sub)
  return (string.gsub(sub.queue, '%+$', ''))
end

-- It is the number in the run's id, unless a move's run went ahead of it. It is 0 before the claim.
function work.number_of(run)
  return run.token and (run.turn or tonumber(string.match(run.id, '%d+$'))) or 0
end

-- Its home has something that the last save lacks.
function work.is_unsaved(sub)
  return sub.work ~= nil and sub.work.claimed > sub.work.saved
end

function work.last_claimed(sub)
  return get('run', sub.work.claimed_run or subagents.run_id(sub, sub.work.claimed))
end

-- The number of the last run whose tree is proved dead and whose save has yet to come, or nil.
function work.awaiting_save(sub)
  if not work.is_unsaved(sub) then return nil end
  local run = work.last_claimed(sub)
  local number = run.ended_at and not run.lost_by and sub.work.claimed or sub.work.before
  return number > sub.work.saved and number > sub.work.failed and number or nil
end

-- The host part of its runs' lanes. "?" is none at all: a move waits there for its save.
-- No save comes of a run that is not proved dead, so a run that was forced past one stays with the files.
function work.host_for(sub)
  local about = sub.work
  if not (about and about.portable) then return sub.host or '' end
  if work.is_unsaved(sub) then return about.to and not work.last_claimed(sub).lost_by and '?' or sub.host or '' end
  return about.to or about.pinned and sub.host or ''
end

function work.last_save(sub)
  if not sub.work.saved_at then return 'nothing has been saved' end
  local seconds = math.floor((now - sub.work.saved_at) / 1000)
  return 'the last save is ' .. (seconds < 120 and seconds .. ' s' or math.floor(seconds / 60) .. ' min') .. ' old'
end

return work
