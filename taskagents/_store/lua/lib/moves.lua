-- What becomes of a subagent's moves, so that a caller can ask about its own. In its `work`:
--   moves       the number of the latest
--   dropped     the last few that came to nothing, newest first, each with its number and what its caller is told
--   forgotten   the number of the newest that has left that list
local work = require('work')

local moves = {}

local DROPS_KEPT = 10

-- Has the last run's save tried again. Nobody would try an earlier run's, so its failure stands.
function moves.aim(about, to)
  about.to, about.failed = to, math.min(about.failed, about.before)
  local dropped = about.dropped
  if dropped and dropped[1].move == about.moves then about.dropped = dropped[2] and { unpack(dropped, 2) } end
end

local function give_up(about, outcome)
  local dropped = { { move = about.moves, outcome = outcome }, unpack(about.dropped or {}) }
  if #dropped > DROPS_KEPT then about.forgotten = table.remove(dropped).move end
  about.to, about.dropped = nil, dropped
end

function moves.drop(about, why)
  give_up(about, 'stays where it is: ' .. why)
end

local function fulfils(to, earlier)
  return to == earlier or string.sub(earlier, 1, 1) == '!' and earlier ~= '!' .. to
end

-- `about` is the `work` that the subagent will have. A move joins one that is under way, or takes its place.
function moves.begin(sub, about, host)
  local to = host or sub.host and '!' .. sub.host
  local earlier = work.is_unsaved(sub) and about.to
  if not (earlier and to and fulfils(to, earlier)) then
    if earlier and to == sub.host then
      moves.drop(about, 'the move was called off')
    elseif earlier then
      give_up(about, 'has been given another destination by a later move')
    end
    about.moves = (about.moves or 0) + 1
  end
  moves.aim(about, to)
end

-- The rest of a sentence about the subagent, or nil if that move is done or goes on.
function moves.failure(about, number)
  for _, each in ipairs(about.dropped or {}) do
    if each.move == number then return each.outcome end
  end
  if number <= (about.forgotten or 0) then
    return 'has had so many later moves that the outcome of this one is no longer known'
  end
end

return moves
