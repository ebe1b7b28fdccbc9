"""The base of an adapter for an agent's CLI. docs/agents.md shows how to add one."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from taskagents import RunError, Usage

__all__ = ["Agent", "Turn", "Unsupported"]

_CODES = {400: "bad_request", 401: "auth", 402: "quota", 403: "auth", 404: "bad_request", 429: "rate_limited"}
_CLUES = {
    "auth": r"unauthori[sz]ed|authenticat|api.key|not logged in|/login|auth method",
    "quota": r"insufficient.quota|credit balance|billing",
    "rate_limited": r"rate.limit|usage limit|too many requests|resource.exhausted",
    "api_error": r"overloaded|high demand|internal server|connection|disconnected|timed out|fetch failed",
}


class Unsupported(Exception):
    """The CLI can't do what the turn asks. The run fails with this message, and nothing is started."""


@dataclass(frozen=True, kw_only=True)
class Turn:
    """What one start of the CLI is to do."""

    prompt: str
    cwd: str
    permissions: Literal["read", "edit", "full"] = "edit"
    model: str | None = None
    args: Sequence[str] = ()
    conversation: str | None = None  # the one to resume
    totals: dict[str, float] = field(default_factory=dict)  # the last that an Agent kept for it
    env: dict[str, str] = field(default_factory=dict)  # what the process would inherit
    tool_server: Sequence[str] | None = None  # the argv of an MCP server to offer, as "taskagents"
    scratch: Path = Path()  # not made yet; removed when the process has gone


class Agent:
    """One start of a CLI: says how to run it, then reads what it prints and keeps the findings."""

    program: str  # a worker offers the agent if this is on its PATH
    levels: Sequence[str] = ("edit", "full")  # the permissions that it can honour; others are refused

    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self.stdin = turn.prompt
        self.env: dict[str, str] = {}
        self.conversation: str | None = None
        self.replied = False  # the model has answered, so the conversation holds the prompt
        self.finished = False  # nothing more is expected; a CLI that lingers is stopped
        self.result: str | None = None
        self.error: RunError | None = None
        self.usage: Usage | None = None
        self.totals: dict[str, float] | None = None
        self.denied: list[str] = []
        self.events: list[tuple[str, str, dict[str, Any]]] = []

    def argv(self) -> list[str]:
        raise NotImplementedError

    def interactive_argv(self) -> list[str]:
        raise Unsupported(f"{self.program} has no interactive form")

    def line(self, text: str) -> bool:
        """Takes a line of stdout. False drops it from the record; one that raises is kept as it is."""
        self.event(json.loads(text))
        return True

    def event(self, event: dict[str, Any]) -> None:
        raise NotImplementedError

    def exited(self, status: int | None, stderr: str) -> None:
        """`stderr` is the end of it. `status` is None if the process was stopped."""

    def emit(self, kind: str, text: str, **data: Any) -> None:
        """`kind` is text, thinking, tool_call, tool_result, retry or error."""
        self.replied |= kind in ("text", "thinking", "tool_call")
        self.events.append((kind, text if isinstance(text, str) else json.dumps(text), data))

    def tool_call(self, name: str, arguments: Any, id: str | None = None) -> None:
        fields = arguments if isinstance(arguments, dict) else {}
        gist = fields.get("command") or fields.get("file_path") or fields.get("filePath")
        self.emit("tool_call", gist or json.dumps(arguments, ensure_ascii=False), name=name, id=id)

    def fail(self, message: str, http_status: int | None = None) -> None:
        """Records a failure of the model's API, with a code from its status or else its wording."""
        if http_status:
            code = _CODES.get(http_status, "api_error" if http_status >= 500 else "bad_request")
        else:
            code = next(
                (code for code, clue in _CLUES.items() if re.search(clue, message, re.I)), "agent_error"
            )
        self.error = RunError(code=code, message=message, retryable=code in ("rate_limited", "api_error"))

    def add_usage(self, **amounts: float) -> None:
        known = self.usage.model_dump(exclude_none=True) if self.usage else {}
        sums = {name: round(known.get(name, 0) + amount, 10) for name, amount in amounts.items()}
        self.usage = Usage(**{**known, **sums})
