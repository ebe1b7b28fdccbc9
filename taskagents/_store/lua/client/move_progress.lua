-- How far the move with the number input.move has come. An empty reply means that it is done.
local access = require('access')
local saves = require('saves')
local views = require('views')
local work = require('work')
local input = require('base').input

access.admit()
local sub = access.find(input.target)
local about = sub.work
if about.dropped and about.dropped.move == input.move then return { failure = about.dropped.why } end
if about.moves ~= input.move or not (about.to and work.is_unsaved(sub)) then return {} end

local last = work.last_claimed(sub)
if not last.ended_at or last.lost_by then return { dying = views.run(last) } end
if saves.see_to(sub) then return { saving = true } end
return { failure = saves.why_unsaved(sub, last) .. '; it moves once that host is back and has saved it' }
