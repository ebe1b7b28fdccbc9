"""What people write today: a task that runs a subprocess."""

import contextlib
import os
import signal
import subprocess

from celery import Celery


def make_app(socket: str, database: int) -> Celery:
    app = Celery(broker=f"redis+socket://{socket}?virtual_host={database}", set_as_current=False)
    app.task(name="plain", shared=False)(plain)
    app.task(name="with_killpg", shared=False)(with_killpg)
    return app


def plain(argv: list[str]) -> None:
    subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True)


def with_killpg(argv: list[str]) -> None:
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = subprocess.Popen(argv, start_new_session=True, **pipes)
    try:
        process.communicate()
    finally:  # the revoke's SIGTERM arrives as SystemExit
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)


if "BENCH_SOCKET" in os.environ:
    app = make_app(os.environ["BENCH_SOCKET"], int(os.environ["BENCH_DATABASE"]))
