"""The Celery pool: it hands messages and revokes to the supervisor, and tells Celery what happened."""

import asyncio
import concurrent.futures
import gc
import signal
import threading
import time
from collections import deque
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from celery.concurrency.base import BasePool
from celery.worker import state

from taskagents._settings import Settings
from taskagents_worker._reporter import log
from taskagents_worker._supervisor import Supervisor

TASK_NAME = "taskagents.run"
EVENT_DELAY = 0.05  # Celery's books are kept in batches, off the path of a start or a kill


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


class Pool(BasePool):
    def attach(self, settings: Settings, name: str) -> None:
        """Raises a TaskAgentsError if this worker can't join the fleet."""
        self.supervisor = Supervisor(settings, name, self._announce)
        self._consumer: Any = None
        self._news: deque[tuple[str, str, dict[str, Any]]] = deque()
        self._news_planned = self._signalled = False
        self._loop = asyncio.new_event_loop()
        prepared: concurrent.futures.Future[None] = concurrent.futures.Future()
        self._thread = threading.Thread(
            target=self._supervise, args=(prepared,), name="supervisor", daemon=True
        )
        self._thread.start()
        prepared.result()

    def _supervise(self, prepared: "concurrent.futures.Future[None]") -> None:
        try:
            self._loop.run_until_complete(self.supervisor.prepare())
        except BaseException as error:
            prepared.set_exception(error)
            return
        prepared.set_result(None)
        status = 1
        try:
            self._loop.run_until_complete(self.supervisor.serve())
            status = 0
        except Exception as error:
            log.critical("%s", error, exc_info=not isinstance(error, ValueError))
        finally:
            state.should_stop = status
            self._on_celery_loop(lambda: None)

    def tell(self, method: Callable[..., None], *arguments: Any) -> None:
        self._loop.call_soon_threadsafe(method, *arguments)

    def on_start(self) -> None:
        # Celery's warm shutdown would stop hearing revokes, and its cold one abandons the records.
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
            signal.signal(number, self._on_signal)

    def _on_signal(self, number: int, _: object) -> None:
        at_once = number == signal.SIGQUIT or (self._signalled and number != signal.SIGHUP)
        self._signalled = True
        self.tell(self.supervisor.leave, at_once)

    def on_listening(self, consumer: Any) -> None:
        self._consumer = consumer
        gc.freeze()  # a full collection of what start-up made would hold up a kill
        # A timer's first turn comes before the loop has subscribed to anything.
        consumer.hub.call_later(0.02, lambda: self.tell(self.supervisor.ready.set))

    def on_stop(self) -> None:
        self.tell(self.supervisor.leave, False)
        self._thread.join()

    def on_terminate(self) -> None:
        self.tell(self.supervisor.leave, True)
        self._thread.join()

    def grow(self, n: int = 1) -> None:
        self.limit: int = max(1, self.limit + n)
        self.tell(self.supervisor.resize, n)

    def shrink(self, n: int = 1) -> None:
        self.grow(-n)

    def _announce(self, what: str, run_id: str, **fields: Any) -> None:
        self._news.append((what, run_id, {"timestamp": time.time(), **fields}))
        if not self._news_planned:
            self._news_planned = True
            self._loop.call_later(EVENT_DELAY, self._pass_news_on)

    def _pass_news_on(self) -> None:
        self._news_planned = False
        self._on_celery_loop(self._keep_books)

    def _on_celery_loop(self, function: Callable[[], None]) -> None:
        if self._consumer:
            self._consumer.hub.call_soon(function)

    def _keep_books(self) -> None:
        self._monitored = self._has_monitor()
        while self._news:
            what, run_id, fields = self._news.popleft()
            at = {"uuid": run_id, "timestamp": fields["timestamp"]}
            if run_id not in state.requests:
                state.task_accepted(ActiveRun(run_id, self.supervisor.worker["name"], fields.get("pid")))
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
            self._consumer.event_dispatcher.send(type, **fields)

    def _has_monitor(self) -> bool:
        """Task events are always on, but are worth making only while Flower or its like listens."""
        if not (dispatcher := self._consumer.event_dispatcher) or not dispatcher.producer:
            return False
        try:
            return bool(dispatcher.producer.channel.has_listeners(dispatcher.exchange.name, "task.multi"))
        except Exception:  # Celery keeps events through an outage
            return True
