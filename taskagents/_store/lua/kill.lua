-- Records a kill of the targets and everything below them.
admit()
local roots = {}
for i, target in ipairs(input.targets) do roots[i] = find(target) end

local result = earlier_result()
if not result then
  even_when_full()
  local run_ids, cleared = kill_families(roots, input.grace, input.force)
  result = { runs = run_ids, cleared = cleared }
  if input.keyed or run_ids[1] or cleared > 0 then remember(roots[1], result) end
end

local runs = {}
for _, id in ipairs(result.runs) do
  local run = get('run', id)
  runs[#runs + 1] = run and run_view(run)
end
return { runs = runs, cleared = result.cleared }
