-- A subagent's last save, which is attached, and whether a newer one is under way.
local access = require('access')
local base = require('base')
local saves = require('saves')
local work = require('work')
local call, input = base.call, base.input

access.admit()
local sub = access.find(input.target)
local reply = { record = sub, under_way = false, permissions = access.caller and access.caller.permissions }
if not sub.work then return reply, {} end

reply.under_way = saves.see_to(sub)
if sub.work.claimed > 0 then reply.unsaved = saves.why_unsaved(sub, work.last_claimed(sub)) end
return reply, { call('GET', 'save:' .. sub.id) or nil }
