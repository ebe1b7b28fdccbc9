"""Reviews many repositories at night, a few at a time, and totals the cost as the runs end.

    TASKAGENTS_URL=redis://... python nightly.py /srv/repos/*

Workers must serve the queue "nightly". Run twice on one day, it picks up the same runs.
"""

import sys
from datetime import date

from taskagents import Client

with Client() as client:
    client.set_limit("nightly", max_running=2)
    runs = [
        client.spawn(
            "List the three riskiest changes of the last day.",
            agent="claude",
            permissions="read",
            cwd=folder,
            label=folder,
            queue="nightly",
            run_timeout="20m",
            key=f"review {folder} {date.today()}",
        )
        for folder in sys.argv[1:]
    ]
    total = 0.0
    for run in client.as_completed(run.id for run in runs):
        usage = client.subagent(run.id).usage  # with any run that a steer replaced
        total += (usage and usage.cost_usd) or 0
        print(f"{run.label}: {run.error.message if run.error else run.result} (${total:.4f} so far)")
