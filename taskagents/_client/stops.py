"""Waiting for the proof of death, after a kill or a steer."""

from collections.abc import Callable, Sequence

from taskagents._client.session import BATCH, Session, repeatable
from taskagents._model.errors import StopUnconfirmed, StoreUnavailable
from taskagents._model.records import KillResult, Run
from taskagents._model.states import State
from taskagents._store import replies
from taskagents._store.records import RunView


def _is_dead(run: Run, force: bool) -> bool:
    return run.done and (force or not run.unconfirmed)


def _require_dead(runs: Sequence[Run], force: bool, cause: str) -> None:
    if left := [run for run in runs if not _is_dead(run, force)]:
        names = ", ".join(f"{run.id} on {run.host}" for run in left[:10])
        more = f" and {len(left) - 10} more" if len(left) > 10 else ""
        raise StopUnconfirmed(
            f"not yet proved dead: {names}{more} ({cause}); the request stays in force",
            [run.id for run in left],
        )


async def _when_ready(
    session: Session, ready: Callable[[Run], bool], runs: Sequence[Run], until: float
) -> tuple[list[Run], str]:
    """The runs, each as it was once ready or else as it was given, and why some may not be."""
    latest = list(runs)
    try:
        async for position, run in session.each_when(ready, runs, until):
            latest[position] = run
    except StoreUnavailable as error:
        return latest, str(error)
    return latest, "its worker is slow, cut off or gone"


async def see_dead(session: Session, runs: Sequence[Run], until: float, force: bool) -> list[Run]:
    latest, cause = await _when_ready(session, lambda run: _is_dead(run, force), runs, until)
    _require_dead(latest, force, cause)
    return latest


async def see_replaced(session: Session, view: RunView, until: float, force: bool) -> Run:
    """The replacement, once the old tree is gone, and with its PID if it has a slot."""

    def ready(run: Run) -> bool:
        if run.id != view["id"]:
            return _is_dead(run, force)
        return run.state != State.PENDING and run.waiting_reason != "starting"

    # That the replacement was queued is no proof: another caller may have forced it.
    runs = [replies.run(each) for each in (view, view.get("behind")) if each]
    (replacement, *old), cause = await _when_ready(session, ready, runs, until)
    _require_dead(old, force, cause)
    return replacement


async def kill(
    session: Session,
    targets: Sequence[str],
    grace: float,
    until: float,
    *,
    wait: bool,
    force: bool,
    key: str | None,
) -> KillResult:
    found: dict[str, Run] = {}
    cleared = 0
    for start in range(0, len(targets), BATCH):
        batch = targets[start : start + BATCH]
        request = repeatable(key, "kill", batch, grace, force)
        reply = await session.scripts.kill(batch, request, grace=grace, force=force, until=until)
        found.update((view["id"], replies.run(view)) for view in reply["runs"])
        cleared += reply["cleared"]
    runs = list(found.values())
    if wait:
        runs = await see_dead(session, runs, until, force)
    if not all(_is_dead(run, force) for run in runs):
        return KillResult(outcome="requested", runs=tuple(runs), cleared=cleared)
    killed = cleared or any(run.state == State.KILLED for run in runs)
    return KillResult(outcome="killed" if killed else "already_ended", runs=tuple(runs), cleared=cleared)
