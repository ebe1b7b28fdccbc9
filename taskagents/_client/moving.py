"""Moves subagents between hosts: the proof of death, the save, and then the next run."""

import contextlib
from time import monotonic

from taskagents._client import stops
from taskagents._client.outputs import LOOK_EVERY
from taskagents._client.session import BATCH, Session, repeatable
from taskagents._model.errors import NotFound, StoreUnavailable, TaskAgentsError, WaitTimeout
from taskagents._model.records import Run
from taskagents._model.work_records import Moved
from taskagents._store import replies
from taskagents._store.records import RunView


async def request(
    session: Session, target: str, host: str | None, grace: float, until: float, key: str | None
) -> RunView:
    repeat = repeatable(key, "move", target, host, grace)
    return await session.scripts.move(target, repeat, host=host, grace=grace, until=until)


async def _see_saved(session: Session, id: str, move: int, until: float) -> None:
    """The store says how the move went. The runs can't, since the next may have started on either host."""
    with session.store.watch([f"state:{id}"]) as watch:
        progress = await session.scripts.move_progress(id, move, until)
        with contextlib.suppress(StoreUnavailable):  # the move stays in force, as at the deadline
            while progress and "failure" not in progress and monotonic() < until:
                await watch.wait(min(monotonic() + LOOK_EVERY, until))
                progress = await session.scripts.move_progress(id, move, until)
    if failure := progress.get("failure"):
        raise TaskAgentsError(f"subagent {id} {failure}")
    if dying := progress.get("dying"):
        await stops.see_dead(session, [replies.run(dying)], until, force=False)
    if progress:
        raise WaitTimeout(f"subagent {id} is still being saved; that goes on")


async def see_moved(session: Session, view: RunView, until: float) -> Run:
    if "move" in view:
        await _see_saved(session, view["subagent_id"], view["move"], until)
    if "behind" in view:  # that the move has gone on is no proof: another caller may have forced it
        await stops.see_dead(session, [replies.run(view["behind"])], until, force=False)
    [run] = await session.runs([view["id"]], follow=False, until=until)
    started = session.each_when(lambda run: run.waiting_reason != "starting", [run], until)
    return [run, *[each async for _, each in started]][-1]


async def empty_host_of(session: Session, name: str, grace: float, until: float) -> Moved:
    """Moves the worker's live subagents, and the idle ones whose folders are on its host."""
    if not (starts := await session.scripts.workers(name)):
        raise NotFound(f"worker {name} has just left, so nothing was moved")
    worker = max(starts, key=lambda each: each["record"]["seen"])  # a dead one may have had its name
    requested: dict[str, RunView] = {}
    stayed: dict[str, str] = {}
    for id in await _subagents_of(session, worker["record"]["host"], name):
        try:
            requested[id] = await request(session, id, None, grace, until, key=None)
        except NotFound:
            continue
        except TaskAgentsError as error:
            if isinstance(error, ConnectionError):
                raise
            stayed[id] = str(error)
    for id, view in requested.items():
        is_lost = view.get("behind", view).get("unconfirmed")  # its proof may never come
        try:
            await see_moved(session, view, monotonic() if is_lost else until)
        except TaskAgentsError as error:
            stayed[id] = str(error)
    return Moved(moved=tuple(id for id in requested if id not in stayed), stayed=stayed)


async def _subagents_of(session: Session, host: str, name: str) -> list[str]:
    ids: list[str] = []
    after = None
    while True:
        page = await session.scripts.page(
            BATCH, after, owner=None, filters={"host": host}, search=None, brief=True
        )
        for view in page["found"]:
            current = next(run for run in view["runs"] if run["id"] == view["current"])
            live = "started_at" in current and "ended_at" not in current
            if current.get("worker") == name if live else view["record"].get("private"):
                ids.append(view["record"]["id"])
        if not (after := page.get("next")):
            return ids
