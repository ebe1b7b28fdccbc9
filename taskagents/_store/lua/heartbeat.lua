-- Registers a worker or renews its lease, sweeps, and says what the store expects of the worker.
even_when_full()
local worker = get('worker', input.worker.id)
if not worker then
  for _, other in ipairs(all_workers()) do
    if other.name == input.worker.name and reachable(other) then return { rival = other } end
  end
  worker = { used = 0, lent = 0, started_at = now }
  store('meta', meta)
end
for field, value in pairs(input.worker) do worker[field] = value end
worker.seen, worker.overdue = now, nil
call('ZADD', 'workers', now + worker.patience + 1, worker.id)
put_worker(worker)
if input.load then call('SET', 'worker:' .. worker.id .. ':load', input.load) end
if worker.closing then take_back_offers(worker) end

sweep()
dispatch()

return {
  runs = call('HGETALL', 'worker:' .. worker.id .. ':runs'),
  lost = call('SMEMBERS', 'worker:' .. worker.id .. ':lost'),
  expiry_due = #call('ZRANGEBYSCORE', 'idle', '-inf', now - input.retention, 'LIMIT', 0, 1) > 0,
  trash = call('SRANDMEMBER', 'trash:' .. worker.host, 2000),
}
