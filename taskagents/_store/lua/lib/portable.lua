-- Making a private folder portable, at its first move. It then has everything still to save.
local base = require('base')
local subagents = require('subagents')
local get, put = base.get, base.put

local portable = {}

local function highest_claimed(sub)
  for n = sub.runs, 1, -1 do
    if get('run', subagents.run_id(sub, n)).token then return n end
  end
  return 0
end

-- It need not have the highest number, since a retry goes ahead of the runs that were sent before it.
local function last_claimed(sub)
  for _, field in ipairs({ 'active', 'blocked', 'last' }) do
    local run = get('run', sub[field])
    if run and run.token then return run end
  end
end

-- The `work` that it has once it is portable. This is a copy, so the move can still be refused.
function portable.plan(sub)
  local about = { needs = '', failed = 0, before = 0 }
  for field, value in pairs(sub.work or {}) do about[field] = value end
  if about.portable then return about end

  about.portable, about.needs, about.saved, about.before = true, about.needs .. '+git', 0, 0
  about.claimed = about.claimed or highest_claimed(sub)
  if about.claimed > 0 and sub.host and sub.cwd then about.home, about.folder = sub.host, about.folder or sub.cwd end
  if not about.home then about.saved = about.claimed end
  about.stays = about.stays or about.home and 1
  return about
end

-- Gives it the planned `work`, and fits the runs that were claimed before to that.
function portable.adopt(sub, about)
  local active = get('run', sub.active)
  -- Such a claim can still be undone only if no earlier run left work on that host.
  if active and active.undo and not (sub.work and sub.work.portable) then
    put('run', active).undo.work = { before = 0 }
    if not active.undo.cwd then active.undo = nil end
  end
  local last = not sub.work and last_claimed(sub)
  if last then put('run', last).turn, about.claimed_run = about.claimed, last.id end
  put('sub', sub).work = about
end

return portable
