"""The only place where blocking and asyncio code differ.

All logic is written once, as coroutines over a Link. A BlockingLink's methods block and never
suspend, so `finish` can run such a coroutine to its end without an event loop.
"""

import asyncio
import contextlib
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, Protocol, TypeVar

import redis

from taskagents._store.address import SOCKET_TIMEOUT

T = TypeVar("T")
MAX_CONNECTIONS = 8


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    raise RuntimeError("a coroutine over a BlockingLink suspended")


class Bell(Protocol):
    def ring(self) -> None:
        """May be called from any thread."""

    async def wait(self, timeout: float) -> bool:
        """False if it has not rung since the last wait."""


class Link(Protocol):
    async def execute(self, *command: Any) -> Any: ...
    async def sleep(self, seconds: float) -> None: ...
    def bell(self) -> Bell: ...
    async def close(self) -> None: ...


class _ThreadBell:
    def __init__(self) -> None:
        self._event = threading.Event()
        self.ring = self._event.set

    async def wait(self, timeout: float) -> bool:
        rung = self._event.wait(min(timeout, 86400))
        if rung:
            self._event.clear()
        return rung


class _LoopBell:
    def __init__(self) -> None:
        self._loop, self._event = asyncio.get_running_loop(), asyncio.Event()

    def ring(self) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._event.set)

    async def wait(self, timeout: float) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(timeout, 86400)):
                await self._event.wait()
        rung = self._event.is_set()
        self._event.clear()
        return rung


class _Connections:
    """Idle connections, and a gate that makes callers past the limit wait for one.

    redis-py's pools only make them: taking one from there costs as much as a short script.
    """

    def __init__(self, pool: Any, gate: Any) -> None:
        self.pool, self.gate, self.pid = pool, gate, os.getpid()
        self.idle: deque[Any] = deque()

    def take(self) -> Any:
        try:
            return self.idle.pop()
        except IndexError:
            return self.pool.make_connection()


class BlockingLink:
    def __init__(self, make_pool: Callable[..., Any]) -> None:
        self._make_pool = make_pool
        self._connections: _Connections | None = None

    async def execute(self, *command: Any) -> Any:
        connections = self._connections
        if connections is None or connections.pid != os.getpid():
            gate = threading.BoundedSemaphore(MAX_CONNECTIONS)
            connections = self._connections = _Connections(self._make_pool(), gate)
        with connections.gate:
            connection = connections.take()
            try:
                connection.connect()  # if it is not yet; only this way does it ask the Sentinels
                connection.send_command(*command)
                return connection.read_response()
            except BaseException as error:
                if type(error) is not redis.ResponseError:  # Ctrl-C too: the reply may still come
                    connection.disconnect()
                raise
            finally:
                connections.idle.append(connection)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def bell(self) -> Bell:
        return _ThreadBell()

    async def close(self) -> None:
        connections, self._connections = self._connections, None
        while connections and connections.idle:
            connections.idle.pop().disconnect()


class AsyncLink:
    def __init__(self, make_pool: Callable[..., Any]) -> None:
        self._make_pool = make_pool
        self._by_loop: dict[asyncio.AbstractEventLoop, _Connections] = {}

    async def execute(self, *command: Any) -> Any:
        loop = asyncio.get_running_loop()
        connections = self._by_loop.get(loop)
        if connections is None or connections.pid != os.getpid():
            connections = _Connections(
                self._make_pool(asynchronous=True, socket_timeout=None), asyncio.Semaphore(MAX_CONNECTIONS)
            )
            alive = {other: held for other, held in self._by_loop.items() if not other.is_closed()}
            self._by_loop = {**alive, loop: connections}
        async with connections.gate:
            connection = connections.take()
            try:
                # redis-py's own timeout uses wait_for, which in Python 3.11 can swallow a cancellation.
                async with asyncio.timeout(SOCKET_TIMEOUT):
                    if not connection.is_connected:
                        await connection.connect()
                    await connection.send_command(*command)
                    return await connection.read_response()
            except BaseException as error:
                if type(error) is not redis.ResponseError:  # a cancellation too
                    await connection.disconnect(nowait=True)
                raise
            finally:
                connections.idle.append(connection)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def bell(self) -> Bell:
        return _LoopBell()

    async def close(self) -> None:
        connections = self._by_loop.pop(asyncio.get_running_loop(), None)
        while connections and connections.idle:
            await connections.idle.pop().disconnect()
