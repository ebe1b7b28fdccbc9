"""Each way to run a command, behind the same two verbs."""

import contextlib
import os
import signal
import subprocess
import sys
from typing import Any

import psutil
import redis
import rq
import rq.command

from benchmarks import stock
from support.needs import ROOT
from support.servers import Fleet, Redis
from support.waiting import until

SLOTS = 50


class Contender:
    name: str
    worker: subprocess.Popen[bytes] | None = None

    def spawn(self, argv: list[str]) -> Any:
        raise NotImplementedError

    def kill(self, handle: Any) -> None:
        raise NotImplementedError

    def start_worker(self, fleet: Fleet, *argv: str, **env: str) -> None:
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "start_new_session": True}
        self.worker = subprocess.Popen(
            [sys.executable, "-m", *argv], env=fleet.env() | env, cwd=ROOT, **quiet
        )

    def close(self) -> None:
        if self.worker:
            for process in [(top := psutil.Process(self.worker.pid)), *top.children(recursive=True)]:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            self.worker.wait()


class Floor(Contender):
    name = "Popen and killpg"

    def spawn(self, argv: list[str]) -> Any:
        return subprocess.Popen(argv, stdout=subprocess.DEVNULL, start_new_session=True)

    def kill(self, handle: Any) -> None:
        os.killpg(handle.pid, signal.SIGTERM)


class TaskAgents(Contender):
    name = "taskagents"

    def __init__(self, fleet: Fleet) -> None:
        self.client, self.worker = fleet.client, fleet.worker(slots=SLOTS)

    def spawn(self, argv: list[str]) -> Any:
        return self.client.spawn(command=argv).id

    def kill(self, handle: Any) -> None:
        self.client.kill(handle)

    def close(self) -> None:
        pass


class StockCelery(Contender):
    name, task, database = "Celery", "plain", 1

    def __init__(self, fleet: Fleet, server: Redis) -> None:
        self.app = stock.make_app(str(server.socket), self.database)
        argv = f"celery -A benchmarks.stock worker -c {SLOTS} --without-mingle --without-gossip".split()
        self.start_worker(fleet, *argv, BENCH_SOCKET=str(server.socket), BENCH_DATABASE=str(self.database))
        until(lambda: self.app.control.ping(timeout=0.5, limit=1))

    def spawn(self, argv: list[str]) -> Any:
        return self.app.send_task(self.task, [argv]).id

    def kill(self, handle: Any) -> None:
        self.app.control.revoke(handle, terminate=True)


class CeleryWithKillpg(StockCelery):
    name, task, database = "Celery with killpg", "with_killpg", 2


class RQ(Contender):
    name = "RQ"

    def __init__(self, fleet: Fleet, server: Redis) -> None:
        self.redis = redis.Redis.from_url(url := f"{server.url}?db=3")
        self.queue = rq.Queue(connection=self.redis)
        self.start_worker(fleet, "benchmarks.rq_pool", url, str(SLOTS))
        until(lambda: rq.Worker.count(self.redis) == SLOTS)

    def spawn(self, argv: list[str]) -> Any:
        return self.queue.enqueue(stock.plain, argv).id

    def kill(self, handle: Any) -> None:
        rq.command.send_stop_job_command(self.redis, handle)
