"""Keepers at the edges of a worker's life: while Celery reconnects, and as the worker dies."""

import asyncio
import contextlib
import ctypes
import os
import resource
import select
import shutil
import socket
import time

import psutil

from support.waiting import alive, until
from taskagents_worker._keeper import marks
from taskagents_worker._keepers import Keepers

IN_OPEN = 0x20


@contextlib.contextmanager
def watching_for_exec(program):
    """The kernel sees even a start that a signal ends before the program has done anything."""
    libc = ctypes.CDLL(None)
    with open(libc.inotify_init(), "rb") as events:
        assert libc.inotify_add_watch(events.fileno(), os.fsencode(program), IN_OPEN) >= 0
        yield lambda: bool(select.select([events], [], [], 0)[0])


@contextlib.contextmanager
def leased():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    keepers = Keepers("w", {})
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)  # it raises them for its whole process
    keepers.renew(time.monotonic(), 120)
    with contextlib.closing(keepers):
        yield keepers
    keepers._warden.wait(60)  # which outlives every keeper


def start(keeper, *argv, run_id="r-1"):
    lines = asyncio.Queue()
    keeper.on_line = lines.put_nowait
    with open(os.devnull, "r+") as null:
        keeper.start(
            {"run_id": run_id, "argv": argv, "cwd": "/", "env": {}, "tty": None}, [null.fileno()] * 3
        )
    return lines


def test_a_keeper_made_under_celerys_default_socket_timeout_waits_between_runs():
    async def main():
        with leased() as keepers:
            socket.setdefaulttimeout(5)
            try:
                keeper = await keepers.take()
            finally:
                socket.setdefaulttimeout(None)
            with contextlib.closing(keeper):
                for _ in range(2):
                    lines = start(keeper, "true")
                    assert (await lines.get())[0] == "started"
                    assert await lines.get() == ["gone", "0", "exit"]
                    until(lambda: not alive(keeper.pid) or psutil.Process(keeper.pid).status() == "sleeping")

    asyncio.run(main())


def test_a_start_that_outlives_its_worker_is_refused(tmp_path):
    async def main(worker_dies):
        with leased() as keepers:
            warden = psutil.Process(keepers._warden.pid)
            warden.suspend()
            with contextlib.closing(await keepers.take()) as keeper:
                lines = start(keeper, program)
                if worker_dies:
                    keeper.close()
                warden.resume()
                if not worker_dies:
                    await lines.get()

    program = shutil.copy(shutil.which("true"), tmp_path)
    with watching_for_exec(program) as executed:
        asyncio.run(main(worker_dies=True))
        assert not executed()
        asyncio.run(main(worker_dies=False))
        assert executed()


def test_whoever_clears_a_run_finds_its_keeper_until_the_tree_is_gone():
    async def main(run_id):
        with leased() as keepers, contextlib.closing(await keepers.take()) as keeper:
            lines = start(keeper, "sleep", "600", run_id=run_id)
            _, pid = await lines.get()
            assert {process.pid for process in marks.find([run_id])} == {keeper.pid, int(pid)}
            keeper.stop(0)
            assert (await lines.get())[0] == "gone"
            assert not marks.find([run_id])

    asyncio.run(main(f"r{os.getpid()}-1"))
