-- Removes a notice from its owner's inbox.
admit()
local _, run = find(input.notice)
if not run or not done(run) then refuse('NotFound', "no notice has the id '" .. input.notice .. "'") end
call('ZREM', 'inbox', run.id)
call('ZREM', 'inbox:' .. run.owner, run.id)
