"""The shapes that go to the scripts and come back. lua/lib/base.lua lists the keys that hold them.

Times are milliseconds of Redis's clock. Lua can't tell an empty list from an empty map, so an empty
`Collection` or `Mapping` here may arrive as the other. Fields that only Lua reads are left out.
"""

from collections.abc import Collection, Mapping
from typing import Any, Literal, NotRequired, Required, TypedDict

from taskagents._model.states import Permissions

Terminal = Literal["window", "pty"]
FlatHash = Collection[str]  # a Redis hash, as one list of names and values


class Failure(TypedDict):
    code: str
    message: str
    retryable: bool
    retry_at: NotRequired[str]


class StoredDenial(TypedDict):
    tool: str
    text: NotRequired[str]


class RunFacts(TypedDict, total=False):
    """What a worker may add to a run's record. report.lua has the same list."""

    pid: int | None
    pgid: int | None
    exit_code: int | None
    result: str | None
    typed: bool | None  # the result is JSON that fits the schema
    usage: Mapping[str, float] | None
    model: str | None  # the one that is using that
    denied: list[str] | None
    denials: list[StoredDenial] | None
    preparing: str | None  # empty once it is ready
    resumed: Literal["native", "summary"] | None


class SubagentFacts(TypedDict, total=False):
    """What a worker may add to a subagent's record. report.lua has the same list."""

    conversation: str | None
    told: int | None  # how many messages the conversation holds; -1 if it is unfit to resume
    totals: Mapping[str, float] | None
    saved_state: str | None  # a function's, as JSON; it has a key of its own


class Undo(TypedDict, total=False):
    """What a claim changed. lua/worker/claim.lua has more."""

    cwd: bool  # it gave the subagent its folder


class RunRecord(RunFacts, total=False):
    id: Required[str]
    subagent_id: Required[str]
    cause: Required[str]
    state: Required[str]
    worker: str
    terminal: Terminal
    resume: bool  # a retry that goes on with the conversation
    undo: Undo
    error: Failure
    started_at: int
    ended_at: int


class RunView(RunRecord, total=False):
    """A run's record with what is worked out for each reply."""

    result_apart: bool  # its result is long, and must be read from its record
    agent: str
    metadata: str  # JSON
    waiting: str
    waiting_reason: str
    waiting_until: int
    behind: "RunView"  # from a steer or a move: the run whose death it waits for
    move: int  # from a move: its number, unless the subagent was already there


class WorkRecord(TypedDict, total=False):
    """lua/lib/work.lua has more."""

    portable: bool
    needs: str  # the abilities that a worker must have, as in "+git+setup"
    pinned: bool  # it was given a host
    folder: str  # on its present host: its private folder, and the start of the name of its side folder
    before: int
    saved: int
    saved_at: int
    saved_run: str


class BudgetRecord(TypedDict, total=False):
    """Costs are in millionths of a dollar."""

    id: str  # its kind, a colon and a name
    cost: Required[int]
    tokens: Required[int]
    max_cost: int
    max_tokens: int
    per: int
    resets_at: int


class Cap(TypedDict):
    most: int  # that the run may use in all
    error: Failure


class Room(TypedDict, total=False):
    """What the tightest of its budgets leave to a run."""

    is_own: Required[bool]  # the subagent or an ancestor has one, and not only its owner or its queue
    cost: Cap
    tokens: Cap


class NewSubagent(TypedDict, total=False):
    """The fields of a subagent's record that its client decides."""

    id: Required[str]
    shown: Required[str]  # JSON: what a list shows of its spec
    folded_summary: Required[str]
    folded_label: str
    label: str
    agent: str
    permissions: Permissions
    queue: str
    host: str
    cwd: str
    work: WorkRecord
    needs: str  # the abilities that a worker must have, apart from those for its work
    budget: BudgetRecord
    retries: int
    priority: int
    start_at: int
    secrets: list[str]
    private: bool  # its folder is ours
    terminal: Terminal
    environment: str  # on the local stack, the file that holds its caller's variables


class SubagentRecord(NewSubagent, SubagentFacts):
    runs: int
    has_state: NotRequired[bool]


class SubagentView(TypedDict):
    record: SubagentRecord
    runs: list[RunView]
    current: str
    children: Collection[str]


class FamilyLimits(TypedDict):
    depth: int
    children: int
    family: int


class Request(TypedDict):
    """Lets a script know a repeat of a call."""

    request: str
    fingerprint: str
    keyed: NotRequired[bool]


class Delivery(TypedDict):
    """One delivery of the message of a task of an application's Celery."""

    id: str  # the task's
    list: str  # names the application
    token: str
    hold: int  # how long no other delivery may have the task


class Grant(TypedDict):
    """The permissions that a message gives to later runs."""

    permissions: Permissions
    no_full: bool  # the caller may not grant those


class WorkerOffer(TypedDict):
    """What a worker can run."""

    queues: list[str]
    agents: list[str]
    headless_only: dict[str, list[str]]
    commands: bool
    window: bool
    work: bool
    git: bool
    setup: bool
    asks: bool  # it knows approvals, nudges and schemas
    unattended: bool  # it knows budgets, retries, start times and max_memory


class WorkerInfo(WorkerOffer):
    """What a worker says of itself in each heartbeat."""

    id: str
    name: str
    host: str
    pid: int
    birth: str | None
    pid_space: str
    version: str
    secrets: list[str]  # their names
    slots: int
    lease: int
    patience: int  # the silence after which it gets no more runs
    leaving: NotRequired[bool]  # it will exit when its runs have ended
    closing: NotRequired[bool]  # it is ending them now
    died: NotRequired[bool]  # it ended without being told to
    resting: NotRequired[str]  # why it can't start runs
    resting_reason: NotRequired[str]
    withdrawn: NotRequired[Mapping[str, str]]  # the agents that it can't start, and why


class WorkerRecord(WorkerInfo):
    seen: int
    drained: NotRequired[bool]
    usual_slots: NotRequired[int]  # while it rests, and `slots` is 0


class WorkerView(TypedDict):
    record: WorkerRecord
    runs: Collection[str]
    silence: int
    load: NotRequired[str]


class Viewer(TypedDict):
    """Somebody who is attached to a run's terminal."""

    types: bool
    pid: NotRequired[int]


class OutputLimits(TypedDict):
    run_limit: int
    total_limit: int


class ClaimRequest(TypedDict):
    run: str
    token: str  # it tells a repeat from a rival
    folder: str  # for a subagent that has none yet


class HostFault(TypedDict):
    """Why a worker could not start a run, when that is no fault of the run's."""

    why: str
    reason: str
    doubtful: NotRequired[bool]  # the host seems well again, so the run may be too large for it
    agent: NotRequired[str]  # only this agent is broken
    if_others: NotRequired[bool]  # the run fails unless another worker could take it


class Ending(TypedDict):
    state: str
    error: NotRequired[Failure]
    interrupted: NotRequired[bool]  # a recorded stop request then decides the state
    host_fault: NotRequired[HostFault]  # the run is handed back if it can be, and does not end


class Asked(TypedDict):
    id: str
    kind: str
    tool: str
    text: str
    options: Collection[str]
    needs: str  # the permissions that a parent must have to approve it
    digest: str  # of all that is shown; `always` covers the calls that have the same
    timeout: NotRequired[int]


class StoredAnswer(TypedDict):
    allowed: bool
    text: NotRequired[str]


class ApprovalView(Asked):
    run_id: str
    answer: NotRequired[StoredAnswer]


class Exchanged(TypedDict, total=False):
    """One step of an agent's exchange with people."""

    asked: Asked
    expired: str  # an approval's id
    withdrawn: str
    heard: int  # a nudge's number
    position: int  # which that takes among the subagent's messages


class News(TypedDict, total=False):
    """What one report says, apart from output."""

    run_facts: RunFacts
    subagent_facts: SubagentFacts
    exchange: list[Exchanged]
    timeout: float  # the run has timed out, and is being stopped with this grace
    stop_error: Failure  # with `timeout`: it has passed another limit, and is to fail with this
    ending: Ending


LogEvent = list[Any]  # kind and text, and optionally data and the raw line
