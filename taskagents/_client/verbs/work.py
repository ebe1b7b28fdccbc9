"""The verbs that bring a subagent's work back, move it, and remove it."""

import os
from pathlib import Path

from taskagents._client import moving, outputs
from taskagents._client.session import deadline
from taskagents._client.verbs import Verbs
from taskagents._local import caller
from taskagents._model import checks as check
from taskagents._model.checks import Argument, Duration
from taskagents._model.errors import NotAllowed
from taskagents._model.records import Run
from taskagents._model.work_records import Changes, CollectedFile
from taskagents._store import replies
from taskagents._text.words import one_line
from taskagents._work import applying


class Work(Verbs):
    async def changes(self, target: str) -> Changes:
        """Returns the files that a portable subagent has changed, across all its runs, committed or not.

        It waits for a save that is under way. For a live run it gives the last save.

        Args:
            target: The id of the subagent, or of one of its runs.
        """
        saved = await outputs.last_save(self._session, target, portable=True)
        return saved.changes(await self._session.store.link.call_blocking(saved.changed_files))

    async def diff(self, target: str) -> bytes:
        """Returns those changes as a patch that `git apply` takes.

        Args:
            target: The id of the subagent, or of one of its runs.
        """
        saved = await outputs.last_save(self._session, target, portable=True)
        return await self._session.store.link.call_blocking(lambda: b"".join(saved.patch()))

    async def apply(self, target: str, folder: Argument = ".", *, branch: str | None = None) -> Changes:
        """Puts those changes into a folder's working tree, all of them or none, and returns them.

        Args:
            target: The id of the subagent, or of one of its runs.
            folder: A folder on this host.
            branch: Makes a branch of this name in place of that, with the subagent's own commits, and
                leaves the working tree alone.

        Raises:
            Conflict: Some files don't fit, or the branch exists with other content. Nothing was changed.
        """
        session, branch = self._session, branch if branch is None else check.line("branch", branch).strip()
        path = session.permitted("folder", check.argument("folder", folder))
        saved = await outputs.last_save(session, target, portable=True)
        if session.for_model and (branch or saved.about.get("permissions") == "read"):
            raise NotAllowed("you may apply changes only to your working tree, and only if you may edit it")
        record = saved.about["record"]
        message = one_line(record.get("label") or replies.shown_task(record), 72)

        def apply() -> Changes:
            files, save, blobs = saved.changed_files(), saved.save, session.blobs
            if branch:
                applying.to_branch(
                    path, branch, f"{message}\n\nBy subagent {record['id']}.\n", save, files, blobs
                )
            else:
                applying.to_working_tree(path, save, files, blobs, run_filters=not session.acts_for_others)
            return saved.changes(files)

        return await session.store.link.call_blocking(apply)

    async def files(self, target: str) -> list[CollectedFile]:
        """Returns what a subagent's `collect` patterns matched when it was last saved.

        Args:
            target: The id of the subagent, or of one of its runs.
        """
        save = (await outputs.last_save(self._session, target)).save
        return [
            CollectedFile(name=name, size=file.blob.size, secrets=tuple(save.secrets.get(name, ())))
            for name, file in save.collected.items()
        ]

    async def download(self, target: str, name: str, *, to: Argument | None = None) -> bytes | Path:
        """Returns the content of a collected file, or writes it to disk and returns its path.

        Args:
            target: The id of the subagent, or of one of its runs.
            name: The file's name, as `files` gives it.
            to: The file to write, or a folder to put it in. It is streamed, so it may be of any size.
        """
        saved, name = await outputs.last_save(self._session, target), check.argument("name", name)
        if to is None:
            return await self._session.store.link.call_blocking(lambda: b"".join(saved.content(name)))
        path = os.fspath(check.argument("to", to))
        return await self._session.store.link.call_blocking(lambda: saved.download(name, path))

    async def move(
        self,
        target: str,
        host: str | None = None,
        *,
        grace: Duration = 3,
        timeout: Duration | None = 300,
        key: str | None = None,
    ) -> Run:
        """Takes a subagent that has a private folder to another host, and returns its current run.

        A live run is stopped as by a steer, saved, and replaced there. An idle subagent is saved, and its
        next run goes there.

        Args:
            target: The id of the subagent, or of one of its runs.
            host: Where it goes. None means any other host.
            grace: How long its processes have between SIGTERM and SIGKILL.
            timeout: How long to wait for the proof of death and the save. None waits for ever.
            key: A repeat of the call with the same key returns the first call's run.

        Raises:
            StopUnconfirmed: The proof did not come in time. The move stays in force.
        """
        until, host = deadline(timeout), host if host is None else check.name("host", host)
        view = await moving.request(
            self._session, check.target(target), host, check.seconds("grace", grace), until, key
        )
        return await moving.see_moved(self._session, view, until)

    async def delete(self, target: str) -> None:
        """Removes a subagent that has ended, and its descendants, with their records, blobs and folders.

        Args:
            target: The id of the subagent, or of one of its runs.

        Raises:
            StillRunning: It or a descendant has a run to finish.
        """
        session, more = self._session, True
        [run] = await session.runs([check.target(target)], follow=False)
        while more:
            removed, more = await session.scripts.delete(run.subagent_id)
            if caller.is_local(session.settings):
                caller.forget_environments(session.settings, removed)
        await session.store.link.call_blocking(session.blobs.sweep)
