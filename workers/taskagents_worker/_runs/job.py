"""One run on this worker, from its claim to its recorded ending."""

import asyncio
import contextlib
import dataclasses
import logging
import secrets
from collections.abc import Awaitable
from typing import TypeVar

from taskagents._for_worker import Claimed, records
from taskagents_worker._agents.base import Agent
from taskagents_worker._keeper.protocol import DEFAULT_GRACE
from taskagents_worker._runs.claim import Claim
from taskagents_worker._runs.collect import Outcome, collect
from taskagents_worker._runs.context import WorkerContext
from taskagents_worker._runs.exchange import Exchange
from taskagents_worker._runs.execute import Execution
from taskagents_worker._runs.failures import (
    CannotPrepare,
    CannotRun,
    CannotStart,
    Failure,
    crash,
    failure,
    interruption,
)
from taskagents_worker._runs.meter import Meter
from taskagents_worker._runs.prepare import prepare
from taskagents_worker._runs.programs.base import Program
from taskagents_worker._runs.reporting import Reporter
from taskagents_worker._runs.timeouts import Timeouts
from taskagents_worker._runs.tools import KeeperCrashed, Stopped
from taskagents_worker._runs.work import Work
from taskagents_worker._threads import in_thread
from taskagents_worker._workspaces.folders import WorkspaceError

T = TypeVar("T")
REMOVAL_PATIENCE = 0.25  # seconds, for a disk that may never answer
log = logging.getLogger("taskagents")


class _StoppedEarly(Exception):
    """A stop came while the run had no process."""


class Job:
    def __init__(self, run_id: str, context: WorkerContext) -> None:
        self.id, self._context = run_id, context
        self.claimed = self._has_had_a_process = self._is_over = False
        self._token = secrets.token_hex(6)
        self._reporter = Reporter(context.outbox, run_id, self._token)
        self._grace: float | None = None  # set once the run is to stop
        self._why_stopped: Failure | None = None
        self._preparing: asyncio.Timeout | None = None
        self._execution: Execution | None = None
        self._work: Work | None = None
        self.exchange: Exchange | None = None
        self.max_memory = 0
        self._stop_came = asyncio.Event()

    @property
    def keeper_pid(self) -> int | None:
        keeper = self._execution.tree.keeper if self._execution else None
        return keeper.pid if keeper else None

    @property
    def is_stopping(self) -> bool:
        return self._grace is not None

    @property
    def all_keeper_pids(self) -> list[int]:
        """Its setup's too, but not those of git, which runs before that."""
        of_setup = self._work.tools.keeper_pids if self._work and self._work.has_run_setup else []
        return [*filter(None, [self.keeper_pid]), *of_setup]

    def fail(self, error: Failure, grace: float = DEFAULT_GRACE) -> None:
        """Stops it for having passed a limit."""
        if self._grace is None and not self._is_over:
            self._why_stopped = error
            self.stop(grace)
            self._reporter.timed_out(grace, error)

    def stop(self, grace: float = DEFAULT_GRACE, why: str | None = None) -> None:
        """`why` is needed unless the store holds the stop request, whose reason then stands."""
        if why and not self._why_stopped:
            self._why_stopped = interruption(why, self._context.worker)
        if self._grace is not None and self._grace <= grace:
            return
        self._grace = grace
        self._stop_came.set()
        if self._work:
            self._work.tools.stop(grace)
        if self._preparing and not self._preparing.expired():
            self._preparing.reschedule(0)
        if self._execution:
            self._execution.stop(grace)

    async def run(self) -> None:
        context = self._context
        request = records.ClaimRequest(
            run=self.id, token=self._token, folder=context.workspaces.folder_for(self.id)
        )
        if not (claimed := await context.outbox.claim(request)):
            return
        self.claimed = True
        context.outbox.sources.add(self._reporter)
        try:
            await self._see_through(claimed)
        finally:
            context.outbox.sources.remove(self._reporter)

    async def _see_through(self, claimed: Claimed) -> None:
        outcome, fault = await self._attempt(claimed)
        self._is_over = True
        if error := outcome.error:
            outcome = dataclasses.replace(
                outcome, error={**error, "message": self._reporter.mask(error["message"])}
            )
        self._reporter.about_run(exit_code=outcome.exit_code)
        saving = await self._begin_to_save(self._work) if self._work and not fault else None
        state = await (
            self._hand_back(claimed, outcome, fault) if fault else self._reporter.end(outcome.ending())
        )
        if state != "queued":
            self._context.monitor.ended(self.id)
        if saving:
            await saving

    async def _attempt(self, claimed: Claimed) -> tuple[Outcome, records.HostFault | None]:
        """With a fault, if the run has not started and this host is to blame."""
        try:
            return await self._carry_out_and_judge(claimed)
        except (_StoppedEarly, Stopped):
            why = self._why_stopped or interruption("disowned", self._context.worker)
            fault = await self._context.health.judge_a_stop() if self._is_unstarted else None
            return Outcome(why, interrupted=True), fault

    async def _carry_out_and_judge(self, claimed: Claimed) -> tuple[Outcome, records.HostFault | None]:
        claim = None
        try:
            outcome = await self._carry_out(claim := Claim.of(claimed))
        except KeeperCrashed as error:
            outcome = Outcome(crash(str(error), self._context.worker), interrupted=True)
        except (_StoppedEarly, Stopped):
            raise
        except Exception as error:
            fault = await self._unless_stopped(self._judge(error, claim)) if self._is_unstarted else None
            return self._outcome_of(error, is_explained=fault is not None), fault
        return outcome, await self._learn_from(outcome, claimed.subagent.get("agent"))

    @property
    def _is_unstarted(self) -> bool:
        """Git may have run for it, but nothing of the run's own."""
        return not (self._has_had_a_process or (self._work and self._work.has_run_setup))

    def _outcome_of(self, error: Exception, is_explained: bool) -> Outcome:
        if not is_explained:
            self._context.health.note_failure()
        if isinstance(error, CannotStart | WorkspaceError):
            return Outcome(failure("start_failed", f"{error} on {self._context.worker['host']}"))
        if isinstance(error, CannotPrepare):
            return Outcome(error.failure)
        if not is_explained:
            log.error("run %s failed in the worker", self.id, exc_info=error)
        return Outcome(interruption("worker_error", self._context.worker), interrupted=True)

    async def _judge(self, error: Exception, claim: Claim | None) -> records.HostFault | None:
        health = self._context.health
        if fault := await health.judge(error, uses_git=self._work is not None, mask=self._reporter.mask):
            return fault
        if claim and isinstance(error, CannotRun) and (adapter := self._adapter(claim.spec.agent)):
            return await health.installs.judge(error, claim, adapter)
        return None

    def _adapter(self, agent: str | None) -> type[Agent] | None:
        return self._context.offer.agents.get(agent or "")

    async def _learn_from(self, outcome: Outcome, agent: str | None) -> records.HostFault | None:
        health = self._context.health
        if not outcome.error:
            health.note_success()
        elif self._grace is None:
            health.note_failure()
            with contextlib.suppress(_StoppedEarly):
                if self._is_unstarted and outcome.error["code"] == "keeper_crashed":
                    return await self._unless_stopped(health.judge_a_crash())
                if agent and (adapter := self._adapter(agent)):
                    await self._unless_stopped(health.installs.look_into(outcome, agent, adapter))
        return None

    async def _hand_back(self, claimed: Claimed, outcome: Outcome, fault: records.HostFault) -> str:
        """The store may refuse, and then the run ends with its outcome."""
        context = self._context
        if self._work:
            await self._work.end()
        elif claimed.run.get("undo", {}).get("cwd"):
            # The store is about to forget the folder, so nobody else would remove it.
            removal = in_thread(context.workspaces.remove_if_empty, context.workspaces.folder_for(self.id))
            await asyncio.wait([removal], timeout=REMOVAL_PATIENCE)
            removal.cancel()
        state = await self._reporter.end({**outcome.ending(), "host_fault": fault})
        if state == "queued" and (adapter := self._adapter(fault.get("agent"))):
            await context.health.installs.withdraw(fault["agent"], adapter, fault["why"])
        if self._work:
            # Only the store knows whether the claim still stands. If so, a heartbeat asks for the save.
            await self._work.let_go()
        return state

    async def _begin_to_save(self, work: Work) -> "asyncio.Task[None]":
        """A run that ended by itself is saved before its ending is told. A stop does not wait for that."""
        await work.end()
        saving, stop = asyncio.create_task(work.save()), asyncio.create_task(self._stop_came.wait())
        await asyncio.wait([saving, stop], return_when=asyncio.FIRST_COMPLETED)
        stop.cancel()
        return saving

    async def _carry_out(self, claim: Claim) -> Outcome:
        self.exchange = exchange = Exchange(claim, self._reporter)
        self.max_memory, meter = (
            claim.spec.max_memory or 0,
            Meter(self._context, claim, self._reporter, self.fail),
        )
        if "work" in claim.subagent:
            self._work = Work(self._context, claim, self._reporter)
        with contextlib.closing(Timeouts(claim.spec, self._is_busy, self._time_out)) as timeouts:
            exchange.on_activity = timeouts.note_activity
            program = await self._unless_stopped(
                prepare(
                    self._context, claim, self._reporter, exchange, meter, self._work, timeouts.note_activity
                )
            )
            while True:
                try:
                    outcome = await self._execute_and_collect(program, timeouts)
                finally:
                    await program.close()
                if outcome.interrupted:
                    return dataclasses.replace(outcome, error=self._why_stopped or outcome.error)
                if not (fallback := program.fallback(outcome.error)):
                    return outcome
                program = fallback
                await self._unless_stopped(program.prepare())

    async def _execute_and_collect(self, program: Program, timeouts: Timeouts) -> Outcome:
        self._execution = Execution(self._context, program, timeouts.note_activity)
        if self._grace is not None:
            self._execution.stop(self._grace)
        try:
            exit = await self._execution.run()
        finally:
            self._has_had_a_process |= self._execution.tree.has_started
            self._execution = None
        outcome = await collect(program, exit, self._context.worker)
        if outcome.error:
            return outcome
        return dataclasses.replace(outcome, error=await self._unless_stopped(program.check_result()))

    async def _unless_stopped(self, preparation: Awaitable[T]) -> T:
        """A stop does not wait for a preparation that hangs, since there is no process to prove dead."""
        scope = self._preparing = asyncio.timeout(None if self._grace is None else 0)
        try:
            async with scope:
                return await preparation
        except TimeoutError:
            if scope.expired():
                raise _StoppedEarly from None
            raise
        finally:
            self._preparing = None

    def _is_busy(self) -> bool:
        """Only a process can be idle, and not while it waits for its output to be taken."""
        if self._execution:
            return self._reporter.full or self._execution.program.is_busy()
        return self._reporter.full or not (self._work and self._work.tools.is_silent())

    def _time_out(self, error: Failure) -> None:
        if self._grace is None:
            self._why_stopped = error
            self.stop()
            self._reporter.timed_out(DEFAULT_GRACE)
