import sys


def inside(client, run):
    return client._inside(run.id)


def python(program):
    return [sys.executable, "-c", f"import sys, time, taskagents; client = taskagents.Client()\n{program}"]
