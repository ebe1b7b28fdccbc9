"""A run on a pseudo-terminal. Its screen goes out as output, and its viewers' keys come from Redis."""

import asyncio
import contextlib
import os
import termios
import time
from collections.abc import Callable
from typing import Any

from taskagents import _terminal_codes as codes
from taskagents._store import Store
from taskagents_worker._pipes import Pipes
from taskagents_worker._program import Program
from taskagents_worker._reporter import insist
from taskagents_worker._windows import Window

FIRST_SIZE = (24, 80)
MAX_UNREAD = 64 << 10
LOOK_EVERY = 2  # viewers that vanish say nothing


class Terminal(Pipes):
    def __init__(
        self, on_text: Callable[[str, str], None], store: Store, program: Program, window: Window | None
    ):
        super().__init__(self._on_screen)
        self._pass_on, self._store, self._program, self._window = on_text, store, program, window
        self._fds: tuple[int, ...] = ()
        self._unread = bytearray()
        self._answered_by_viewer = False
        self._tasks: list[asyncio.Task[None]] = []

    def open(self, stdin: str) -> None:
        # Our end of the process's side stays open, so the screen is readable to its last byte.
        self._fds = self._master, slave = os.openpty()
        os.fchmod(slave, 0o600)
        termios.tcsetwinsize(self._master, FIRST_SIZE)
        self.tty = os.ttyname(slave)
        self._add(self._master, "stdout")
        self._type(stdin.encode())

    def started(self) -> None:
        super().started()
        self._tasks = [asyncio.create_task(self._serve_viewers())]
        if self._window:
            self._tasks.append(asyncio.create_task(self._open_window(self._window)))

    async def _open_window(self, window: Window) -> None:
        run, subagent = self._program.claim.run, self._program.claim.subagent
        if cause := await window.open(
            f"taskagents {subagent.get('label', '')[:40]} {run['id']}".replace("  ", " ")
        ):
            text = f"no window opened ({cause}); the run goes on: taskagents attach {subagent['id']}"
            self._program.reporter.event("notice", text, {})

    def _on_screen(self, stream: str, text: str) -> None:
        if not self._answered_by_viewer:
            self._type(
                "".join(codes.ANSWERS.get(query, "") for query in codes.QUERY.findall(text)[:10]).encode()
            )
        self._pass_on(stream, text)

    def _type(self, keys: bytes = b"") -> None:
        if len(self._unread) < 2 * MAX_UNREAD:
            self._unread += keys
        if self._fds and self._unread:
            with contextlib.suppress(OSError):
                del self._unread[: os.write(self._master, self._unread[:4096])]
            if self._unread:
                self._loop.add_writer(self._master, self._type)
            else:
                self._loop.remove_writer(self._master)

    async def _serve_viewers(self) -> None:
        run, taken, visited = self._program.claim.run, 0, False
        taken_over = "terminal" not in self._program.claim.subagent
        with self._store.watch([f"keys:{run['id']}"]) as watch:
            while True:
                reply, batches = await insist(self._store, "keys", run=run["id"], taken=taken)
                viewers: dict[str, Any] = dict(reply["viewers"])
                self._answered_by_viewer = any(viewer["types"] for viewer in viewers.values())
                if self._window and self._window.viewer in viewers:
                    self._window.arrived(viewers[self._window.viewer]["pid"])
                if "size" in reply:
                    termios.tcsetwinsize(self._master, reply["size"])
                visited |= bool(viewers)
                if taken_over and visited and not viewers and "followed" in reply:
                    self._program.halt_in(0)  # the person has left, and a follow-up waits
                before = taken = reply["taken"]  # not 0 after a fallback
                for keys in batches:
                    if len(self._unread) < MAX_UNREAD:
                        self._type(keys)
                        taken += 1
                if taken == before:
                    await watch.wait(time.monotonic() + (0.05 if batches else LOOK_EVERY))

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        if self._window:
            self._window.close()
        fds, self._fds = self._fds, ()
        if fds:
            self._loop.remove_writer(self._master)
            super().close()
            os.close(fds[1])
