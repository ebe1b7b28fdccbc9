"""A typed function for each script of lua/client."""

import contextlib
import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

from taskagents._model.errors import NotFound
from taskagents._store import metadata_filter, text_search
from taskagents._store.client_replies import (
    Attended,
    Inbox,
    Killed,
    LastEntry,
    LastSave,
    Listed,
    ListedBriefly,
    LogPage,
    MoveProgress,
    Resolved,
)
from taskagents._store.records import (
    Delivery,
    FamilyLimits,
    Grant,
    NewSubagent,
    Request,
    RunView,
    SubagentRecord,
    SubagentView,
    Terminal,
    Viewer,
    WorkerView,
)
from taskagents._store.store import Store


@dataclass(frozen=True)
class ClientScripts:
    """`until` is the time.monotonic() up to which a call is retried while Redis is away."""

    store: Store
    caller: str | None = None  # the run that this process belongs to
    scope: str | None = None  # the one owner that the calls may see

    async def run(
        self, name: str, /, *attached: str | bytes | None, until: float | None = None, **input: Any
    ) -> Any:
        attachments = [each for each in attached if each is not None]
        return await self.store.run(name, *attachments, **self._who(until), **input)

    async def run_to_the_end(self, name: str, /, *, until: float | None = None, **input: Any) -> Any:
        return await self.store.run_to_the_end(name, **self._who(until), **input)

    def _who(self, until: float | None) -> dict[str, Any]:
        retry_for = None if until is None else until - time.monotonic()
        return {"retry_for": retry_for, "caller": self.caller, "scope": self.scope}

    async def whole(self, view: RunView) -> RunView:
        """With its result, which a script leaves out if it is long."""
        if view.pop("result_apart", False):
            record = await self.store.execute("GET", f"{self.store.prefix}run:{view['id']}")
            view["result"] = record and json.loads(record).get("result")
        if "behind" in view:
            await self.whole(view["behind"])
        return view

    async def _whole_subagent(self, reply: dict[str, Any], brief: bool = False) -> SubagentView:
        """With all its runs, in order. Raises NotFound if it is removed meanwhile."""
        found = {id: await self.whole(view) for id, view in reply["runs"].items()}
        ids = [f"{reply['record']['id']}-{number + 1}" for number in range(reply["record"]["runs"])]
        missing = [id for id in ids if id not in found]
        found.update(zip(missing, await self.get(missing, peek=True, brief=brief), strict=True))
        return cast(SubagentView, {**reply, "runs": [found[id] for id in ids]})

    async def spawn(
        self,
        subagent: NewSubagent,
        spec: str,
        request: Request,
        *,
        owner: str | None,
        family_limits: FamilyLimits,
        no_full: bool,
        unconfined: bool,
        adopt: Terminal | None,
        save: str | None,
        blobs: Sequence[str] | None,
        delay: int | None = None,
        task: tuple[Delivery, str] | None = None,
    ) -> RunView:
        """`task` has the message of the Celery task that is to wait for the run."""
        delivery, message = task or (None, None)
        reply = await self.run(
            "spawn",
            spec,
            save,
            message,
            task=delivery,
            blobs=blobs,
            delay=delay,
            subagent=subagent,
            owner=owner,
            family_limits=family_limits,
            no_full=no_full,
            unconfined=unconfined,
            adopt=adopt,
            **request,
        )
        return await self.whole(reply)

    async def kill(
        self, targets: Sequence[str], request: Request, *, grace: float, force: bool, until: float
    ) -> Killed:
        reply = await self.run_to_the_end(
            "kill", targets=targets, grace=grace, force=force, until=until, **request
        )
        runs = [await self.whole(view) for view in reply["runs"]]
        return Killed(
            runs=runs + await self.get(list(reply["unread"]), until=until), cleared=reply["cleared"]
        )

    async def steer(
        self,
        target: str,
        message: str | None,
        request: Request,
        *,
        grace: float,
        force: bool,
        until: float,
        terminal: Terminal | None = None,
        for_model: bool = False,
        grant: Grant | None = None,
    ) -> RunView:
        """With a terminal and no message, this is a takeover."""
        reply = await self.run(
            "steer",
            message,
            target=target,
            grace=grace,
            force=force,
            until=until,
            terminal=terminal,
            for_model=for_model,
            grant=grant,
            **request,
        )
        return await self.whole(reply)

    async def send(
        self,
        target: str,
        message: str | None,
        request: Request,
        *,
        force: bool,
        nudge: bool = False,
        resume: bool = False,
        grant: Grant | None = None,
    ) -> RunView:
        """With no message, this is a retry."""
        reply = await self.run(
            "send", message, target=target, force=force, nudge=nudge, resume=resume, grant=grant, **request
        )
        return await self.whole(reply)

    async def move(
        self, target: str, request: Request, *, host: str | None, grace: float, until: float
    ) -> RunView:
        return await self.whole(
            await self.run("move", target=target, host=host, grace=grace, until=until, **request)
        )

    async def move_progress(self, target: str, move: int, until: float) -> MoveProgress:
        reply = await self.run("move_progress", target=target, move=move, brief=True, until=until)
        return cast(MoveProgress, reply or {})

    async def delete(self, subagent: str) -> tuple[list[str], bool]:
        """The ids of those that were removed, and whether there are more."""
        reply = await self.run("delete", subagent=subagent)
        return list(reply["removed"]), reply["more"]

    async def last_save(self, target: str) -> tuple[LastSave, bytes | None]:
        about, attachments = await self.run("last_save", target=target)
        return about, attachments[0] if attachments else None

    async def get(
        self,
        targets: Sequence[str],
        *,
        follow: bool = False,
        until: float | None = None,
        peek: bool = False,
        brief: bool = False,
    ) -> list[RunView]:
        """A `peek` does not count as a parent's reading of a result. `brief` leaves results out."""
        views: list[RunView] = []
        while left := targets[len(views) : len(views) + 200]:
            flags = {"follow": follow, "peek": peek or None, "brief": brief or None}
            views += [
                await self.whole(view) for view in await self.run("get", targets=left, until=until, **flags)
            ]
        return views

    async def subagent(self, target: str) -> tuple[SubagentView, bytes]:
        """With its spec."""
        reply, [spec] = await self.run("subagent", target=target)
        return await self._whole_subagent(reply), spec

    async def page(
        self,
        limit: int,
        after: str | None,
        *,
        owner: str | None,
        filters: Mapping[str, str],
        search: str | None,
        brief: bool,
        metadata: Mapping[str, Any] | None = None,
        states: Sequence[str] | None = None,
    ) -> Listed:
        texts = metadata_filter.telltales(metadata) if metadata else None
        reply = await self.run(
            "list",
            limit=limit,
            after=after,
            owner=owner,
            filters=filters,
            states=states,
            search=text_search.telltales(search) if search else None,
            brief=brief,
            in_metadata=texts,
        )
        found = []
        for each in reply["found"]:
            if metadata and not metadata_filter.matches(each["record"], metadata):
                continue
            if not search or await self._has_text(each["record"], search):
                with contextlib.suppress(NotFound):
                    found.append(await self._whole_subagent(each, brief))
        return cast(Listed, {**reply, "found": found})

    async def _has_text(self, record: SubagentRecord, text: str) -> bool:
        if text_search.in_record(text, record):
            return True
        spec = await self.store.execute("GET", f"{self.store.prefix}spec:{record['id']}")
        return bool(spec) and text_search.in_spec(text, spec)

    async def live_page(
        self, limit: int, after: str | None, *, owner: str | None, until: float
    ) -> ListedBriefly:
        reply = await self.run(
            "list",
            limit=limit,
            after=after,
            owner=owner,
            filters={},
            live=True,
            states_only=True,
            until=until,
        )
        return cast(ListedBriefly, reply)

    async def events(
        self,
        target: str | None,
        owner: str | None,
        start: int,
        last: LastEntry | None,
        until: float | None = None,
    ) -> tuple[LogPage, list[bytes]]:
        page, entries = await self.run(
            "events", target=target, owner=owner, start=start, last=last, until=until
        )
        return page, entries

    async def output(self, target: str, start: int, stop: int | None) -> tuple[LogPage, list[bytes]]:
        page, entries = await self.run("events", output=True, target=target, start=start, stop=stop)
        return page, entries

    async def log_tail(self, target: str, size: int) -> list[bytes]:
        _, entries = await self.run("events", target=target, start=0, tail=size)
        return cast(list[bytes], entries)

    async def inbox(
        self,
        owner: str | None,
        consumer: str | None,
        limit: int,
        until: float | None = None,
        group: str | None = None,
    ) -> Inbox:
        inbox, after = Inbox(runs=[], topic=""), None
        while True:
            wanted = limit - len(inbox["runs"])
            reply = await self.run(
                "inbox", owner=owner, consumer=consumer, group=group, limit=wanted, after=after, until=until
            )
            inbox["runs"] += [await self.whole(view) for view in reply["runs"]]
            inbox["topic"] = reply["topic"]
            if "free_in" in reply:
                inbox["free_in"] = min(reply["free_in"], inbox.get("free_in", reply["free_in"]))
            if not (after := reply.get("next")):
                return inbox

    async def ack(self, notice: str, group: str | None = None) -> None:
        await self.run("ack", notice=notice, group=group)

    async def resolve(self, word: str, number: str | None) -> Resolved:
        return cast(Resolved, await self.run("resolve", word=word, number=number))

    async def attend(
        self,
        run: str,
        name: str,
        viewer: Viewer,
        *,
        until: float,
        keys: bytes | None = None,
        number: int | None = None,
        size: tuple[int, int] | None = None,
        leave: bool = False,
    ) -> Attended:
        """`number` counts this viewer's batches of keys, so that a repeat is typed only once."""
        reply = await self.run(
            "attend", keys, run=run, viewer=name, number=number, size=size, leave=leave, until=until, **viewer
        )
        return cast(Attended, reply)

    async def workers(self, name: str | None = None) -> list[WorkerView]:
        reply = await self.run("workers", name=name)
        found, unread = list(reply["workers"]), list(reply["unread"])
        while unread:
            reply = await self.run("workers", ids=unread[:200])
            found, unread = [*found, *reply["workers"]], [*reply["unread"], *unread[200:]]
        return found

    async def drain(self, name: str, *, drained: bool) -> None:
        await self.run_to_the_end("drain", name=name, drained=drained)

    async def limit(self, queue: str, max_running: int | None) -> None:
        await self.run_to_the_end("limit", queue=queue, max_running=max_running)
