-- Kill, for the client and for a stock revoke alike.

-- Marks the subagents and all below them. Returns the runs to wait for, and the number cleared.
local function kill_families(roots, grace, force)
  local subs, seen = {}, {}
  for _, root in ipairs(roots) do
    local ids = call('ZRANGE', 'index:under:' .. root.id, 0, -1)
    table.insert(ids, 1, root.id)
    for _, id in ipairs(ids) do
      if not seen[id] then subs[#subs + 1], seen[id] = get('sub', id), true end
    end
  end

  local run_ids, cleared, revokes = {}, 0, {}
  for _, sub in ipairs(subs) do
    sub.killed, sub.uncollected, sub.force = true, nil, nil
    put('sub', sub)
    cleared = cleared + clear_pending(sub, 'kill')
    run_ids[#run_ids + 1] = sub.active or sub.blocked
    local run = get('run', sub.active)
    if run and unclaimed(run) then
      end_active(sub, 'killed')
    elseif run then
      run.replaced_by = nil
      request_stop(run, 'kill', grace)
      revokes[run.worker_id] = revokes[run.worker_id] or {}
      table.insert(revokes[run.worker_id], run.id)
    else
      if force then sub.blocked = nil end
      reindex(sub)
    end
  end
  for worker_id, ids in pairs(revokes) do publish_revoke(get('worker', worker_id), ids, grace) end
  dispatch()
  return run_ids, cleared
end
