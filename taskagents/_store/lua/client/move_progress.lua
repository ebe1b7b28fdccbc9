-- How far the move with the number input.move has come. An empty reply means that it is done.
local access = require('access')
local moves = require('moves')
local saves = require('saves')
local views = require('views')
local work = require('work')
local input = require('base').input

access.admit()
local sub = access.find(input.target)
local about = sub.work
local failure = moves.failure(about, input.move)
if failure then return { failure = failure } end
if about.moves ~= input.move or not (about.to and work.is_unsaved(sub)) then return {} end

local last = work.last_claimed(sub)
if not last.ended_at or last.lost_by then return { dying = views.run(last) } end
if saves.see_to(sub) then return { saving = true } end
local why = saves.why_unsaved(sub, last)
return { failure = 'stays where it is: ' .. why .. '; it moves once that host is back and has saved it' }
