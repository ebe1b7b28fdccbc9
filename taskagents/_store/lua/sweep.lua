-- For a waiting client, which may be the only one left to notice a silent worker.
if not call('ZRANGEBYSCORE', 'workers', '-inf', now, 'LIMIT', 0, 1)[1] then return end
even_when_full()
sweep()
dispatch()
