"""Tells Celery of the runs, for `celery inspect` and for Flower."""

import asyncio
import signal
import time
from collections import deque
from types import SimpleNamespace
from typing import Any

from celery.worker import state

TASK_NAME = "taskagents.run"
EVENT_DELAY = 0.05  # the books are kept in batches, off the path of a start or a kill


class ActiveRun:
    """What `celery inspect` and Flower need of a request."""

    name = TASK_NAME
    task = SimpleNamespace(acks_late=False)

    def __init__(self, run_id: str, hostname: str, pid: int | None) -> None:
        self.id = run_id
        self._info = {"id": run_id, "name": TASK_NAME, "type": TASK_NAME, "args": [run_id], "kwargs": {}}
        self._more = {
            "hostname": hostname,
            "worker_pid": pid,
            "time_start": time.time(),
            "acknowledged": True,
        }

    def info(self, safe: bool = False) -> dict[str, Any]:
        return {**self._info, **self._more}


class Books:
    def __init__(self, worker_name: str) -> None:
        self.consumer: Any = None  # Celery's, once it listens
        self._worker_name = worker_name
        self._news: deque[tuple[str, str, dict[str, Any]]] = deque()
        self._planned = self._monitored = False

    def announce(self, what: str, run_id: str, **fields: Any) -> None:
        """For the supervisor's thread. `what` is started or ended."""
        self._news.append((what, run_id, {"timestamp": time.time(), **fields}))
        if not self._planned:
            self._planned = True
            asyncio.get_running_loop().call_later(EVENT_DELAY, self._hand_over)

    def _hand_over(self) -> None:
        self._planned = False
        if self.consumer:
            self.consumer.hub.call_soon(self._write)

    def _write(self) -> None:
        self._monitored = self._has_monitor()
        while self._news:
            what, run_id, fields = self._news.popleft()
            at = {"uuid": run_id, "timestamp": fields["timestamp"]}
            if run_id not in state.requests:
                state.task_accepted(ActiveRun(run_id, self._worker_name, fields.get("pid")))
                self._event(
                    "task-received", name=TASK_NAME, args=repr((run_id,)), kwargs="{}", retries=0, **at
                )
                self._event("task-started", **at)
            if what == "ended":
                state.task_ready(state.requests[run_id])
                self._ending_event(fields, at)

    def _ending_event(self, fields: dict[str, Any], at: dict[str, Any]) -> None:
        if fields["state"] == "succeeded":
            self._event("task-succeeded", result="succeeded", runtime=fields["runtime"], **at)
        elif fields["state"] in ("killed", "steered"):
            self._event("task-revoked", terminated=True, signum=int(signal.SIGTERM), expired=False, **at)
        else:
            cause = (fields["error"] or {}).get("message", "")
            self._event("task-failed", exception=f"{fields['state']}: {cause}", traceback="", **at)

    def _event(self, type: str, **fields: Any) -> None:
        if self._monitored:
            self.consumer.event_dispatcher.send(type, **fields)

    def _has_monitor(self) -> bool:
        """Task events are always on, but are worth making only while Flower or its like listens."""
        if not (dispatcher := self.consumer.event_dispatcher) or not dispatcher.producer:
            return False
        try:
            return bool(dispatcher.producer.channel.has_listeners(dispatcher.exchange.name, "task.multi"))
        except Exception:  # Celery keeps events through an outage
            return True
