"""A process's standard streams, read on the worker's event loop."""

import asyncio
import codecs
import contextlib
import fcntl
import os
import sys
from collections.abc import Callable

from taskagents_worker._keepers import unlinked_file

CHUNK = 64 << 10
_Decoder = codecs.getincrementaldecoder("utf-8")


class Pipes:
    """stdin is a file and not a pipe, so that nobody has to wait for the process to read it."""

    def __init__(self, on_text: Callable[[str, str], None]) -> None:
        self._on_text, self._loop = on_text, asyncio.get_running_loop()
        self._streams: dict[int, tuple[str, codecs.IncrementalDecoder]] = {}
        self.child_fds: list[int] = []
        self.tty: str | None = None
        self.paused = True

    def open(self, stdin: str) -> None:
        self.child_fds.append(unlinked_file(stdin.encode(errors="replace")))
        for name in ("stdout", "stderr"):
            ours, theirs = os.pipe()
            self.child_fds.append(theirs)
            self._add(ours, name)
        # Gemini echoes its prompt, and exits without writing what a full pipe held up. Not for
        # every run, since a user's pipes share a quota.
        if len(stdin) > CHUNK // 4 and sys.platform == "linux":
            with contextlib.suppress(OSError):
                fcntl.fcntl(self.child_fds[1], fcntl.F_SETPIPE_SZ, 1 << 20)

    def _add(self, fd: int, name: str) -> None:
        os.set_blocking(fd, False)
        self._streams[fd] = name, _Decoder("replace")

    def handed_over(self) -> None:
        while self.child_fds:
            os.close(self.child_fds.pop())

    def started(self) -> None:
        self.resume()

    def resume(self) -> None:
        if self.paused:
            self.paused = False
            for fd in self._streams:
                self._loop.add_reader(fd, self._read, fd)

    def pause(self) -> None:
        if not self.paused:
            self.paused = True
            for fd in self._streams:
                self._loop.remove_reader(fd)

    def _read(self, fd: int) -> bool:
        try:
            data = os.read(fd, CHUNK)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        name, decoder = self._streams[fd]
        if not data:
            self._loop.remove_reader(fd)
        elif text := decoder.decode(data):
            self._on_text(name, text)
        return bool(data)

    def close(self) -> None:
        """Takes what is left without waiting for EOF: a daemon may have been handed the other end."""
        self.handed_over()
        self.pause()
        for fd, (name, decoder) in self._streams.items():
            for _ in range(64):
                if not self._read(fd):
                    break
            if text := decoder.decode(b"", final=True):
                self._on_text(name, text)
            os.close(fd)
        self._streams.clear()
