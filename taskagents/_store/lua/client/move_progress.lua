-- How far a move to input.host, or to any other host, has come. An empty reply means that it is done.
local access = require('access')
local saves = require('saves')
local views = require('views')
local work = require('work')
local input = require('base').input

access.admit()
local sub = access.find(input.target)
local about = sub.work or {}
if not about.to then return { failure = not (input.host and input.host == sub.host) and about.stayed or nil } end

local last = work.last_claimed(sub)
if last and (not last.ended_at or last.lost_by and work.is_unsaved(sub)) then return { dying = views.run(last) } end
if not work.is_unsaved(sub) then return {} end
if saves.see_to(sub) then return { saving = true } end
return { failure = saves.why_unsaved(sub, last) .. '; it moves once that host is back and has saved it' }
