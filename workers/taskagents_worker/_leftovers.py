"""Settles workers of this host that have died: clears what they left, then records it.

A warden whose worker died runs this module with that worker's id.
"""

import asyncio
import contextlib
import os
import signal
import sys
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

import psutil

from taskagents import TaskAgentsError
from taskagents._settings import load_settings
from taskagents._store import Address, AsyncLink, Store
from taskagents_worker._keeper import marks


def pid_space() -> str:
    """The same for processes that can see each other's pids."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}/{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return "host"


def birth(pid: int) -> str | None:
    """Tells a live process from a later one with its pid. None if it is dead."""
    try:
        process = psutil.Process(pid)
        if marks.has_exited(process):
            return None
        if sys.platform == "linux":  # create_time() there moves when the clock is set
            return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19].decode()
        return str(process.create_time())
    except (psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
        return None


def is_dead(other: dict[str, Any], expired: bool, me: dict[str, Any]) -> bool:
    if other["host"] != me["host"]:
        return False
    if other["pid_space"] == me["pid_space"]:
        return bool(birth(other["pid"]) != other["birth"])
    # This worker before a reboot, or in its last container. Its processes can't be seen from here,
    # so it counts as dead only once its keepers would have ended them.
    return other["name"] == me["name"] and expired


def clear(run_ids: Collection[str], seconds: float) -> bool:
    """Kills every process of those runs. False if some are still there after that long."""
    deadline, found = time.monotonic() + seconds, marks.find(run_ids)
    while found and time.monotonic() < deadline:
        marks.send(found, signal.SIGKILL)
        time.sleep(0.01)
        found = marks.find(run_ids, found)
    return not found


async def settle(store: Store, worker_id: str) -> None:
    left = list((await store.run("settle", worker=worker_id, cleared=[]))["left"])
    if not left:
        return
    if await asyncio.to_thread(clear, left, 5):
        await store.run("settle", worker=worker_id, cleared=left)


if __name__ == "__main__":
    with contextlib.suppress(TaskAgentsError):  # the lease, or the next worker here, will see to it
        settings = load_settings()
        asyncio.run(settle(Store(Address(settings.url or ""), settings.namespace, AsyncLink, 2), sys.argv[1]))
