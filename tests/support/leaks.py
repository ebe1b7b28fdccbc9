"""The test process is a subreaper, so whatever a test leaves running is found among its descendants."""

import contextlib
import ctypes
import os
import sys

import psutil

from support.waiting import until


def adopt_orphans():
    if sys.platform == "linux":
        assert ctypes.CDLL(None).prctl(36, 1, 0, 0, 0) == 0


def descendants():
    return set(psutil.Process().children(recursive=True))


def _leaked(before):
    found = []
    for process in descendants() - before:
        with contextlib.suppress(psutil.Error, ChildProcessError):
            if process.status() == psutil.STATUS_ZOMBIE and process.ppid() == os.getpid():
                os.waitpid(process.pid, os.WNOHANG)
            elif not (
                process.parent() in before and "taskagents_worker._keeper" in " ".join(process.cmdline())
            ):
                found.append(process)  # anything but an idle keeper of a worker that outlives the test
    return found


def check(before, patience=15):
    try:
        until(lambda: not _leaked(before), timeout=patience)
    except AssertionError:
        names = []
        for process in _leaked(before):
            with contextlib.suppress(psutil.Error):
                names.append(f"{process.pid} {' '.join(process.cmdline())[:200]}")
                process.kill()
        raise AssertionError(f"leaked processes: {names}") from None
