"""What the scripts of lua/client answer."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import NotRequired, TypedDict

from taskagents._store.records import RunView, SubagentRecord, SubagentView


class Killed(TypedDict):
    runs: Collection[RunView]
    cleared: int


class Listed(TypedDict):
    found: Collection[SubagentView]
    next: NotRequired[str]


class ListedBriefly(TypedDict):
    found: Collection[tuple[str, str]]  # id and state
    next: NotRequired[str]


class LogPage(TypedDict):
    next: int
    more: bool
    live: bool
    topic: str
    run: NotRequired[str]  # for output: whose it is, and where it ends
    stop: NotRequired[int]
    skipped: NotRequired[int]  # for an owner's feed: the last entry that has left it
    went_back: NotRequired[bool]  # Redis has lost the reader's last entry; `run` is then the current one
    now: int


class LastEntry(TypedDict):
    seq: int
    at: NotRequired[int]  # a cursor does not hold it


class Inbox(TypedDict):
    runs: list[RunView]
    topic: str
    free_in: NotRequired[int]  # when another consumer's hold on a notice ends


class Candidate(TypedDict):
    id: str
    state: NotRequired[str]  # only for those that may be shown
    label: NotRequired[str]
    live: NotRequired[bool]


class Resolved(TypedDict, total=False):
    id: str
    found: Collection[Candidate]
    reusable: bool


class Attended(TypedDict, total=False):
    done: bool
    full: bool  # the keys were not taken, since the run has not read the earlier ones


class LastSave(TypedDict):
    record: SubagentRecord
    under_way: bool
    unsaved: NotRequired[str]
    permissions: NotRequired[str]  # those of the run that asks


class MoveProgress(TypedDict, total=False):
    dying: RunView  # it waits for the proof of this run's death
    saving: bool
    failure: str  # a sentence about the subagent, without its subject


class QueueFigures(TypedDict):
    name: str
    running: int
    depth: int
    held: int  # runs that wait for a time, a budget or a rate limit
    limit: NotRequired[int]
    oldest_wait: NotRequired[float]


@dataclass(frozen=True)
class Figures:
    states: dict[str, int]
    queues: list[QueueFigures]
    totals: Counter[str]
    minutes: dict[int, Counter[str]]  # the counters of each minute, by when it began
    buckets: list[int]  # the upper bounds of the latency counters, in milliseconds
    output: int
