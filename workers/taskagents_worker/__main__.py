"""`taskagents worker` replaces itself with this, with its flags as TASKAGENTS_* variables."""

import sys

from taskagents_worker._app import app

if __name__ == "__main__":
    worker = app.Worker(quiet=True, loglevel="WARNING")
    worker.start()
    sys.exit(worker.exitcode)
