"""Moves subagents between hosts: the proof of death, the save, and then the next run."""

from taskagents._client import outputs, stops
from taskagents._client.session import BATCH, Session, repeatable
from taskagents._model.errors import NotFound, TaskAgentsError
from taskagents._model.records import Run
from taskagents._model.work_records import Moved
from taskagents._store.records import RunView


async def request(
    session: Session, target: str, host: str | None, grace: float, until: float, key: str | None
) -> RunView:
    repeat = repeatable(key, "move", target, host, grace)
    return await session.scripts.move(target, repeat, host=host, grace=grace, until=until)


def _is_ending(view: RunView) -> bool:
    """By itself or by a stop, so that a move does not replace it."""
    return "ended_at" not in view and (view["state"] == "stopping" or view.get("exit_code") is not None)


def _awaited_save(view: RunView, run: Run) -> str | None:
    """The run on whose save the move depends, unless that is the last one anyway.

    If that save fails, the next run may be running on the old host by the time that we look.
    """
    ahead = view.get("behind") or view
    if "ended_at" not in ahead and (ahead is not view or _is_ending(view)):
        return ahead["id"]
    return None if "ended_at" in view else run.replaces


async def see_moved(session: Session, view: RunView, until: float) -> Run:
    run = await stops.see_replaced(session, view, until, force=False)
    if _is_ending(view):
        await stops.see_dead(session, [run], until, force=False)
    saved = await outputs.last_save(session, run.id, until=until)
    [run] = await session.runs([run.id], follow=False, until=until)
    awaited = _awaited_save(view, run)
    before = await session.runs([awaited], follow=False) if awaited else []
    if reason := next((each.unsaved for each in before), None) or saved.about.get("unsaved"):
        raise TaskAgentsError(
            f"subagent {run.subagent_id} could not be saved, so it stays where it is: {reason}"
        )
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
        try:
            await see_moved(session, view, until)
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
