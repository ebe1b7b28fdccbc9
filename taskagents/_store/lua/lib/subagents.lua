-- Subagents: their indexes, and what a family knows of its live members.
--
-- A subagent has at most one `active` run (queued, running or stopping) and a list of `pending`
-- ones. `blocked` names a lost run whose tree is not confirmed gone.

-- Besides these there are index:all, index:live, index:state:STATE and index:under:ANCESTOR.
local INDEXED = { 'owner', 'parent', 'agent', 'queue', 'host' }

local function index(sub, name, present)
  if present then
    call('ZADD', 'index:' .. name, sub.seq, sub.id)
  else
    call('ZREM', 'index:' .. name, sub.id)
  end
end

local function ancestors(sub)
  local found = {}
  while sub.parent do
    sub = get('sub', sub.parent)
    found[#found + 1] = sub
  end
  return found
end

local function list_subagent(sub, present)
  index(sub, 'all', present)
  for _, field in ipairs(INDEXED) do
    if sub[field] then index(sub, field .. ':' .. sub[field], present) end
  end
  for _, ancestor in ipairs(ancestors(sub)) do index(sub, 'under:' .. ancestor.id, present) end
  local names = {}
  for _, name in ipairs({ sub.id, '#' .. sub.number, sub.folded_label }) do
    if present then names[#names + 1] = 0 end
    names[#names + 1] = name .. '\0' .. sub.id
  end
  call(present and 'ZADD' or 'ZREM', 'names', unpack(names))
  call(present and 'ZADD' or 'ZREM', 'names:' .. sub.owner, unpack(names))
end

-- For the indexed fields that change: state and host.
local function set_indexed(sub, field, value)
  if sub[field] == value then return end
  if sub[field] then index(sub, field .. ':' .. sub[field], false) end
  if value then index(sub, field .. ':' .. value, true) end
  sub[field] = value
  put('sub', sub)
end

local function current_run(sub)
  return get('run', sub.active or sub.pending[1] or sub.last)
end

local function run_id(sub, n)
  return sub.id .. '-' .. n
end

-- Brings the indexes and the family's counts into line with the subagent's runs.
local function reindex(sub)
  put('sub', sub)
  set_indexed(sub, 'state', current_run(sub).state)
  local live = (sub.active or sub.pending[1] or sub.blocked) and true or nil
  if live == sub.live then return end
  sub.live = live
  index(sub, 'live', live)
  if live then call('ZREM', 'idle', sub.id) else call('ZADD', 'idle', now, sub.id) end
  local step = live and 1 or -1
  for depth, ancestor in ipairs(ancestors(sub)) do
    ancestor.below = ancestor.below + step
    if depth == 1 then ancestor.live_children = ancestor.live_children + step end
    put('sub', ancestor)
    if ancestor.active then update_lending(get('run', ancestor.active), ancestor) end
  end
end

-- Why a child of `parent` can't come alive now, or nil.
local function family_limit(parent)
  local limits, root = parent.family_limits, table.remove(ancestors(parent)) or parent
  if parent.live_children >= limits.children then
    return 'subagent ' .. parent.id .. ' has ' .. limits.children
      .. ' live children, the limit (max_children); wait for one or kill one'
  elseif root.below + 1 >= limits.family then
    return 'the family of ' .. root.id .. ' has ' .. limits.family
      .. ' live members, the limit (max_family); wait for one or kill one'
  end
end
