-- The workers that are on a host or have a name, for a worker that looks for dead ones.
local found = {}
for _, worker in ipairs(all_workers()) do
  if worker.host == input.host or worker.name == input.name then
    found[#found + 1] = { record = worker, reachable = reachable(worker), expired = now > worker.seen + worker.lease }
  end
end
return { found = found }
