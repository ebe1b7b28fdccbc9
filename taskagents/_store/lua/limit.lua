-- Sets or lifts a queue's cap on running runs.
operators_only("setting a queue's limit")
even_when_full()
local queue = get_queue(input.queue)
queue.limit = input.max_running
put_queue(queue)
dispatch()
