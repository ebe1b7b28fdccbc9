-- One run for each target. A subagent's id stands for its current run, or with input.follow for
-- its newest; input.follow also moves past runs that a steer replaced.
admit()
local runs = {}
for i, target in ipairs(input.targets) do
  local sub, run = find(target)
  run = run or (input.follow and get('run', sub.pending[#sub.pending])) or current_run(sub)
  while input.follow and done(run) and run.replaced_by do run = get('run', run.replaced_by) end
  collect(run)
  runs[i] = run_view(run)
end
return runs
