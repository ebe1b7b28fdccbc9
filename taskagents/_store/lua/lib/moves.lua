-- What becomes of a subagent's moves. In its `work`, `moves` is the number of the latest, and `dropped` has the
-- number of the last one that came to nothing, and why. A caller can thus ask about its own move.
local work = require('work')

local moves = {}

-- Has the last run's save tried again. Nobody would try an earlier run's, so its failure stands.
function moves.aim(about, to)
  about.to, about.failed = to, math.min(about.failed, about.before)
  if about.dropped and about.dropped.move == about.moves then about.dropped = nil end
end

function moves.drop(about, why)
  about.to, about.dropped = nil, { move = about.moves, why = why }
end

-- `about` is the `work` that the subagent will have. A move joins one that is under way, or calls it off.
function moves.begin(sub, about, host)
  local is_under_way = about.to and work.is_unsaved(sub)
  if is_under_way and host == sub.host and about.to ~= host then moves.drop(about, 'the move was called off') end
  if not (is_under_way and about.to) then about.moves = (about.moves or 0) + 1 end
  moves.aim(about, host or sub.host and '!' .. sub.host)
end

return moves
