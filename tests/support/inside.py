import dataclasses
import sys

from taskagents import AsyncClient, Client


def inside(client, run):
    """The client that a process of that run would get."""
    return Client._over(AsyncClient._over(dataclasses.replace(client._verbs._session, caller=run.id)))


def python(program):
    return [sys.executable, "-c", f"import sys, time, taskagents; client = taskagents.Client()\n{program}"]
