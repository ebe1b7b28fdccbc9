"""The part of a run that has to do with its workspace, if it was given a repository, files or the like."""

import asyncio
import contextlib
from collections.abc import Callable

from taskagents import StoreUnavailable, TaskAgentsError
from taskagents._for_worker import git, records, words
from taskagents_worker._keeper.pipes import Pipes
from taskagents_worker._keeper.protocol import DEFAULT_GRACE
from taskagents_worker._runs import environment
from taskagents_worker._runs.claim import Claim
from taskagents_worker._runs.context import WorkerContext
from taskagents_worker._runs.conversations import AgentConversations
from taskagents_worker._runs.failures import CannotPrepare, CannotStart, exit_failure
from taskagents_worker._runs.programs.base import Place
from taskagents_worker._runs.reporting import Reporter
from taskagents_worker._runs.saving import Saver, read_records
from taskagents_worker._runs.secrets import Secrets
from taskagents_worker._runs.tools import Tools
from taskagents_worker._threads import in_thread
from taskagents_worker._workspaces.cache import Cache
from taskagents_worker._workspaces.workspace import Workspace

QUIET_WAIT = 0.25  # for the last run's capture, before the run says that it waits
CATCH_UP = 2  # how soon a run saves, if the one before it may not have been


class Work:
    def __init__(self, context: WorkerContext, claim: Claim, reporter: Reporter) -> None:
        self._context, self._claim, self._reporter = context, claim, reporter
        self._run_id, self._loop = claim.run["id"], asyncio.get_running_loop()
        self._workspace = Workspace(claim.subagent, claim.spec)
        self._saver = Saver(context, self._run_id, claim.subagent, claim.spec, self._workspace, self._facts)
        self.tools = Tools(context.keepers, self._run_id)
        self._preparing: asyncio.Future[Place] | None = None
        self._live_saves: asyncio.Task[None] | None = None
        self._over = self.has_run_setup = False

    def _facts(self) -> records.SubagentFacts:
        return self._reporter.latest(self._claim.subagent)

    def _say(self, step: str) -> None:
        if not self._over:
            self._reporter.event("notice", step, {"preparing": True})
            self._reporter.about_run(preparing=self._reporter.mask(step))

    async def prepare(self, secrets: Secrets, on_activity: Callable[[], None]) -> Place:
        waiting = self._loop.call_later(
            QUIET_WAIT, self._say, "waiting for the last run's work to be captured"
        )
        self._preparing = in_thread(
            self._make_ready, secrets, lambda: self._loop.call_soon_threadsafe(waiting.cancel)
        )
        try:
            place = await asyncio.shield(self._preparing)
        except (TaskAgentsError, OSError) as error:
            message = f"its workspace could not be prepared on {self._context.worker['host']}: {error}"
            raise CannotPrepare("prepare_failed", message, isinstance(error, StoreUnavailable)) from error
        finally:
            waiting.cancel()
        on_activity()
        if self._claim.spec.setup and not await in_thread(self._workspace.setup_marker.exists):
            await self._set_up(self._claim.spec.setup, place, on_activity)
        self._reporter.about_run(preparing="")
        work = self._claim.subagent["work"]
        first_after = CATCH_UP if work["before"] > work["saved"] else self._context.offer.settings.save_every
        self._live_saves = asyncio.create_task(self._saver.save_again_and_again(first_after))
        return place

    def _make_ready(self, secrets: Secrets, on_locked: Callable[[], object]) -> Place:
        context, claim, workspace, cwd = (
            self._context,
            self._claim,
            self._workspace,
            str(self._workspace.folder),
        )

        def say(step: str) -> None:
            self._loop.call_soon_threadsafe(self._say, step)

        workspace.lock(self.tools.go_on)
        on_locked()
        env = environment.of_run(context.env, claim.subagent, claim.spec, self._run_id, cwd)
        # Not with the run's own `env`, in which a caller could name a program for git to run.
        users_git = git.Git.at(
            cwd, environment.of_host(context.env, claim.subagent), self.tools.run_from_thread
        )
        found, stored = read_records(context, self._run_id)
        if workspace.is_ready():
            workspace.clear_stale_locks(users_git)
        else:
            if saved_at := found.subagent["work"].get("saved_at"):
                age = words.show_duration((found.now - saved_at) / 1000)
                say(f"restoring its workspace as it was saved {age} ago")
            elif stored.latest:
                say("checking out the repository")
            adapter = context.offer.agents.get(claim.spec.agent or "")
            conversations = AgentConversations(
                adapter, claim.spec, claim.subagent, cwd, env, self.tools, claim.subagent
            )
            cache = Cache(
                context.workspaces.cache, users_git, context.blobs(self.tools.go_on), say, self.tools.go_on
            )
            workspace.create(stored, cache, conversations)
            if conversations.problem:
                say(f"{conversations.problem}, so a new one gets a summary")
            if conversations.facts is not claim.subagent:
                self._loop.call_soon_threadsafe(self._take_facts, conversations.facts)
        files = [workspace.files_folder / name for name in stored.inputs]
        own_folder = workspace.files_folder if files and workspace.files_folder != workspace.folder else None
        if own_folder:
            env["TASKAGENTS_FILES"] = str(own_folder)
        env |= environment.of_secrets(secrets.given)
        return Place(cwd, env, context.workspaces.scratch_for(self._run_id), secrets, files, own_folder)

    def _take_facts(self, facts: records.SubagentFacts) -> None:
        self._claim.subagent.update(facts)  # type: ignore[typeddict-item]
        if not self._over:
            self._reporter.about_subagent(**facts)

    async def _set_up(self, argv: list[str], place: Place, on_activity: Callable[[], None]) -> None:
        def on_text(_: str, text: str) -> None:
            on_activity()
            self._reporter.event("stderr", text)  # stdout is the task's
            if self._reporter.full:
                pipes.pause()

        if not self._context.offer.settings.commands:
            raise CannotPrepare("setup_failed", "setup is a command, and this worker takes none")
        self._say(f"running its setup: {words.one_line(' '.join(argv), 200)}")
        pipes = Pipes(on_text)
        self._reporter.on_room = pipes.resume
        self.has_run_setup = True
        try:
            error = exit_failure(await self.tools.run(argv, place.cwd, place.env, pipes))
        except CannotStart as cause:
            self.has_run_setup = False
            raise CannotPrepare("setup_failed", f"its setup failed: {cause}") from cause
        if error:
            raise CannotPrepare("setup_failed", f"its setup {error['message']}; its output has the cause")
        await in_thread(self._workspace.setup_marker.touch)

    async def end(self) -> None:
        """Returns once no process that prepared the run is left."""
        self._over = True
        self.tools.stop(DEFAULT_GRACE)
        await self.tools.gone()
        if self._live_saves:
            self._live_saves.cancel()

    async def _finish_preparing(self) -> None:
        if self._preparing:
            with contextlib.suppress(Exception):
                await self._preparing  # a stop did not wait for its thread

    async def save(self) -> None:
        await self._finish_preparing()
        await self._saver.save(final=True)

    async def let_go(self) -> None:
        """For a run that this host could not start."""
        await self._finish_preparing()
        self._workspace.unlock()
