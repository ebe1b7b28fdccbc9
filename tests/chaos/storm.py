"""Runs the callers against four workers on three hosts, and breaks things."""

import contextlib
import json
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from functools import partial
from pathlib import Path

import psutil

from chaos import hosts
from chaos.checker import Checker
from support import spender
from support.needs import ROOT
from support.proxy import Proxy
from support.repos import repository
from support.servers import Fleet, Redis
from support.waiting import until
from taskagents._store import run_blocking

LEASE = 10
HOSTS = {"w1": "a", "w2": "a", "w3": "b", "released": "c"}
FAULTS = {
    "kill_worker": 2,
    "kill_worker_and_keepers": 1,
    "freeze_worker": 2,
    "freeze_worker_past_its_lease": 0.5,
    "kill_keeper": 3,
    "freeze_keeper": 3,
    "kill_caller": 3,
    "drop_messages": 3,
    "double_messages": 3,
    "lose_replies": 3,
    "restart_redis": 2,
    "fill_disk": 2,
    "block_logs": 1,
    "slow_link": 2,
}
# For showing that the checker can fail: a stop is recorded as done without the proof of death, and a
# subagent leaves its host without its save.
BROKEN_GUARDS = {
    "lib/work.lua": ("if work.is_unsaved(sub) then return about.to", "if false then return about.to"),
    "lib/kill.lua": (
        "if run and states.unclaimed(run) then",
        "if run then lifecycle.begin(run); run.state = 'stopping'",
    ),
    "client/steer.lua": (
        "if active and states.unclaimed(active) then\n",
        "if active then lifecycle.begin(active); active.state = 'stopping'\n",
    ),
}


def broken_copy(folder):
    shutil.copytree(ROOT / "taskagents", folder / "taskagents")
    for name, (guard, without) in BROKEN_GUARDS.items():
        script = folder / "taskagents/_store/lua" / name
        assert guard in script.read_text()
        script.write_text(script.read_text().replace(guard, without))
    return folder


class Storm:
    def __init__(self, folder, seed, server, proxy, fleet, broken, host_faults):
        self.folder, self.seed, self.server, self.proxy, self.fleet = folder, seed, server, proxy, fleet
        self.random, self.faults, self.lethal = random.Random(seed), Counter(), []
        path = [*([broken_copy(folder / "broken")] if broken else []), ROOT / "tests", folder / "agents"]
        path[-1].mkdir()
        spender.offering_it(path[-1])
        self.env = {"PYTHONPATH": ":".join(map(str, path)), "TMPDIR": str(folder / "tmp")}
        (folder / "tmp").mkdir()
        repository(folder / "shop")
        self.disk, self.logs, self.release = host_faults
        self.full_disks, self.outages, self.killed_at = [], [], {}
        self.workers = {name: self.new_worker(name) for name in HOSTS if name != "released" or self.release}
        self.thaws, self.callers, self.callers_started = {}, [], 0

    def new_worker(self, name):
        settings = {"host": HOSTS[name], "home": self.folder / HOSTS[name], "lease": LEASE, "save_every": 1}
        if name == "released":
            settings["argv"] = [self.release.python, "-I", "-m", "taskagents_worker"]
        else:
            settings["prefix"] = [*(self.disk.prefix if self.disk else ()), *self.logs.prefix]
            settings["offer"] = "spender"
        return self.fleet.worker(name, wait=False, slots=8, env=self.env, url=self.proxy.url, **settings)

    def new_caller(self):
        self.callers_started += 1
        argv = [
            sys.executable,
            "-P",
            "-m",
            "chaos.caller",
            self.folder,
            f"{self.seed}.{self.callers_started}",
        ]
        self.callers.append(subprocess.Popen(argv, env=self.fleet.env(url=self.proxy.url) | self.env))

    def look_at_workers(self):
        """Returns the pids that the store knows.

        A killed worker's last claim may be on its way for any time. So a run that was claimed under its
        name is its own, until its successor has joined.
        """
        known = self.fleet.client.workers()
        for each in known:
            if each.name in self.killed_at and each.pid == self.workers[each.name].pid:
                self.lethal.append((each.name, self.killed_at.pop(each.name), each.started_at.timestamp()))
        return {each.pid for each in known}

    def some_worker(self):
        assert all(each.poll() is None for each in self.workers.values()), "a worker crashed"
        up = self.look_at_workers()
        frozen = {name for name, thaw in self.thaws.items() if thaw.is_alive()}
        ready = [each for name, each in self.workers.items() if each.pid in up and name not in frozen]
        return self.random.choice(ready) if len(ready) > 1 else None

    def some_keeper(self, worker):
        busy = [each for each in worker.warden.children() if each.children()]
        return self.random.choice(busy) if busy else None

    def kill_worker(self, worker, others=()):
        self.killed_at[worker.name] = time.time()
        worker.kill()
        for process in others:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        worker.wait()
        self.workers[worker.name] = self.new_worker(worker.name)

    def kill_worker_and_keepers(self, worker):
        self.kill_worker(worker, [worker.warden, *worker.warden.children()])

    def freeze_worker(self, worker, seconds=1):
        worker.send_signal(signal.SIGSTOP)
        self.thaws[worker.name] = threading.Timer(seconds, worker.send_signal, [signal.SIGCONT])
        self.thaws[worker.name].start()

    def freeze_worker_past_its_lease(self, worker):
        self.lethal.append((worker.name, time.time(), time.time() + LEASE * 1.5 + 3))
        self.freeze_worker(worker, LEASE * 1.5)

    def kill_keeper(self, worker):
        if not (keeper := self.some_keeper(worker)):
            return False
        began = time.time()
        keeper.kill()
        # If it had just gone idle, the worker may hand it a run until the warden has reaped it.
        until(lambda: not keeper.is_running(), "the warden to reap a keeper")
        self.lethal.append((worker.name, began, time.time() + 0.5))

    def freeze_keeper(self, worker):
        return bool(keeper := self.some_keeper(worker)) and keeper.suspend()

    def kill_caller(self, _):
        caller = self.callers.pop(self.random.randrange(len(self.callers)))
        assert caller.poll() is None, "a caller crashed"
        caller.kill()
        caller.wait()
        self.new_caller()

    def meddle(self, action, kinds, share):
        dice, before = random.Random(self.random.random()), self.proxy.meddled
        self.proxy.decide = lambda kind, _: action if kind in kinds and dice.random() < share else None
        time.sleep(0.5)
        self.proxy.decide = lambda *_: None
        return self.proxy.meddled > before

    def drop_messages(self, _):
        return self.meddle("drop", ("task", "revoke"), 0.7)

    def double_messages(self, _):
        return self.meddle("double", ("task", "revoke"), 0.7)

    def lose_replies(self, _):
        return self.meddle("drop", ("reply",), 0.1)

    def restart_redis(self, _):
        began = time.time()
        self.server.process.kill()
        self.server.process.wait()
        self.server.start()
        # On a busy machine, it may take so long to read its file, once or twice, that the leases run out.
        self.outages = [each for each in self.outages if each[1] > began - LEASE / 4] + [(began, time.time())]
        if sum(end - start for start, end in self.outages) > LEASE / 2:
            self.lethal += [(name, began, time.time() + 3) for name in self.workers]

    def for_a_while(self, what, seconds, begin, end):
        if what in self.thaws and self.thaws[what].is_alive():
            return False
        begin()
        self.thaws[what] = threading.Timer(seconds, end)
        self.thaws[what].start()

    def fill_disk(self, _):
        began = time.time()

        def free():
            self.disk.free()
            self.full_disks.append(("b", began, time.time()))

        return bool(self.disk) and self.for_a_while("disk", 2, self.disk.fill, free)

    def block_logs(self, _):
        """For longer than a lease. The restart makes every worker log."""
        if self.for_a_while("logs", LEASE * 1.5, self.logs.block, self.logs.unblock) is False:
            return False
        self.restart_redis(None)

    def slow_link(self, _):
        speed = partial(setattr, self.proxy, "bytes_per_second")
        return self.for_a_while("link", 1.5, partial(speed, 100_000), partial(speed, None))

    def operations(self):
        with contextlib.suppress(FileNotFoundError):
            return (self.folder / "calls").read_bytes().count(b'"call"')
        return 0

    def all_is_over(self):
        """In one read: between a read for each state, a run could move to a state already read."""
        scripts = self.fleet.client._verbs._session.scripts
        live = run_blocking(scripts.live_page(1, None, owner=None, until=time.monotonic() + 30))["found"]
        return not live

    def await_workers(self):
        for worker in self.workers.values():
            self.fleet.await_worker(worker)

    def checker(self):
        self.await_workers()
        self.look_at_workers()
        return Checker(self.folder, self.fleet.client, self.lethal, self.full_disks)

    def rage(self, operations, faults, seconds):
        deadline = time.monotonic() + seconds
        try:
            for _ in range(4):
                self.new_caller()
            while time.monotonic() < deadline and (
                self.operations() < operations or self.faults.total() < faults
            ):
                time.sleep(self.random.uniform(0.4, 1.4))
                fault = self.random.choices(list(FAULTS), FAULTS.values())[0]
                with contextlib.suppress(psutil.NoSuchProcess):
                    if (
                        faults
                        and (worker := self.some_worker())
                        and getattr(self, fault)(worker) is not False
                    ):
                        self.faults[fault] += 1
        finally:
            for caller in self.callers:
                caller.kill()
                caller.wait()
            for thaw in self.thaws.values():
                thaw.join()
        # Nothing is killed now: whatever was recorded must run its course unaided.
        with contextlib.suppress(AssertionError):
            until(self.all_is_over, timeout=120)


@contextlib.contextmanager
def brewing(folder: Path, seed, broken=False):
    # Redis then writes each change to the file before it replies, so SIGKILL loses none.
    with (
        Redis("--appendonly", "yes", "--appendfsync", "no") as server,
        Proxy(server) as proxy,
        hosts.prepare(folder) as host_faults,
        Fleet(server.url, folder) as fleet,
    ):
        storm = Storm(folder, seed, server, proxy, fleet, broken, host_faults)
        storm.await_workers()
        yield storm


def run(folder: Path, *, seed, operations, faults, seconds, broken=False):
    with brewing(folder, seed, broken) as storm:
        storm.rage(operations, faults, seconds)
        checker = storm.checker()
        lost = [run.model_dump(mode="json") for run in checker.runs.values() if run.state == "lost"]
        (folder / "lost.json").write_text(json.dumps({"faults": storm.lethal, "runs": lost}, indent=1))
        violations = checker.verdict()
        (folder / "suspects.txt").write_text(checker.stories(violations))
        return {
            "operations": storm.operations(),
            "faults": dict(storm.faults),
            "processes_started": len(checker.starts),
            "children": sum(bool(each.parent) for each in checker.subagents.values()),
            "portable": len(checker.ledgers),
            "changes_of_host": checker.changes_of_host(),
            "stopped_by_a_budget": sum(map(checker.met_its_budget, checker.runs)),
            "retried": sum(run.attempt > 1 for run in checker.runs.values()),
            "handed_back": checker.handed_back(),
            "on_the_released_worker": sum(worker == "released" for _, worker in checker.starts.values()),
            "states": dict(Counter(str(run.state) for run in checker.runs.values())),
            "violations": violations,
        }
