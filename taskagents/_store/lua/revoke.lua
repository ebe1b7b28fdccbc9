-- Records a stock Celery revoke as a kill. Every worker that hears it calls this.
even_when_full()
for _, id in ipairs(input.runs) do
  local run = get('run', id)
  if run and not done(run) and not run.stop and (input.terminate or not run.started_at) then
    kill_families({ get('sub', run.subagent_id) }, input.grace)
  end
end
