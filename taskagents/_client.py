"""The blocking client: AsyncClient's own methods, run over a link that blocks."""

import dataclasses
import functools
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from taskagents._async_client import AsyncClient
from taskagents._checks import Duration
from taskagents._session import Session
from taskagents._settings import Settings, load_settings
from taskagents._store import BlockingLink, finish

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    @functools.wraps(method)
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return finish(method(self._verbs, *args, **kwargs))

    return call


def _iterate(items: AsyncIterator[T]) -> Iterator[T]:
    steps: Any = items
    try:
        while True:
            yield finish(steps.__anext__())
    except StopAsyncIteration:
        return
    finally:
        finish(steps.aclose())


def _iterating(
    method: Callable[Concatenate[AsyncClient, P], AsyncIterator[T]],
) -> Callable[Concatenate["Client", P], Iterator[T]]:
    @functools.wraps(method)
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        return _iterate(method(self._verbs, *args, **kwargs))

    return call


class Client:
    """Spawns, watches, kills and steers subagents. Safe to share between threads and across a fork."""

    def __init__(
        self, url: str | None = None, *, namespace: str | None = None, timeout: Duration | None = None
    ) -> None:
        """`timeout` is how long a call with no timeout of its own retries while Redis is away."""
        settings = load_settings(url=url, namespace=namespace, timeout=timeout)
        self._verbs = AsyncClient._over(Session.open(settings, BlockingLink))

    @classmethod
    def _over(cls, session: Session, *, borrowed: bool = False) -> Self:
        client = cls.__new__(cls)
        client._verbs = AsyncClient._over(session, borrowed=borrowed)
        return client

    @classmethod
    def _for(cls, settings: Settings) -> Self:
        return cls._over(Session.open(settings, BlockingLink))

    @property
    def _session(self) -> Session:
        return self._verbs._session

    def _inside(self, run_id: str) -> "Client":
        """The client that a process of that run would get."""
        return Client._over(dataclasses.replace(self._session, caller=run_id), borrowed=True)

    @classmethod
    def local(cls) -> Self:
        """Starts or joins this user's local Redis and worker."""
        from taskagents._local import joined

        return cls._for(joined(load_settings()))

    def scoped(self, owner: str) -> "Client":
        """A view, on the same connections, that sees and spawns for one owner only."""
        return Client._over(self._verbs.scoped(owner)._session, borrowed=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    close = _blocking(AsyncClient.close)
    spawn = _blocking(AsyncClient.spawn)
    kill = _blocking(AsyncClient.kill)
    kill_all = _blocking(AsyncClient.kill_all)
    steer = _blocking(AsyncClient.steer)
    takeover = _blocking(AsyncClient.takeover)
    send = _blocking(AsyncClient.send)
    retry = _blocking(AsyncClient.retry)
    get = _blocking(AsyncClient.get)
    subagent = _blocking(AsyncClient.subagent)
    list = _blocking(AsyncClient.list)
    wait = _blocking(AsyncClient.wait)
    as_completed = _iterating(AsyncClient.as_completed)
    output = _blocking(AsyncClient.output)
    events = _iterating(AsyncClient.events)
    inbox = _blocking(AsyncClient.inbox)
    ack = _blocking(AsyncClient.ack)
    workers = _blocking(AsyncClient.workers)
    drain = _blocking(AsyncClient.drain)
    undrain = _blocking(AsyncClient.undrain)
    set_limit = _blocking(AsyncClient.set_limit)
