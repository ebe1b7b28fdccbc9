-- One subagent with its runs, and its spec.
admit()
local sub = find(input.target)
collect(current_run(sub))
return subagent_view(sub), { call('GET', 'spec:' .. sub.id) }
