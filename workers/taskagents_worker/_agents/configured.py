"""Agents that are described in the config file. What they print is taken as plain text."""

import os
import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError

from taskagents import InvalidInput, RunError
from taskagents._settings import refuse_unknown
from taskagents._text import plain
from taskagents_worker.agents import Agent, Unsupported

Argv = Annotated[list[str], Field(min_length=1)]
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_PLACEHOLDERS = ("prompt", "conversation", "model", "cwd")
TAIL_CHARACTERS = 64 << 10


class Entry(BaseModel):
    start: Argv
    resume: Argv | None = None
    interactive: Argv | None = None
    interactive_resume: Argv | None = None
    model: Argv | None = None
    permissions: dict[Literal["read", "edit", "full"], list[str]] = {"edit": [], "full": []}
    conversation: re.Pattern[str] | None = None
    unknown_conversation: re.Pattern[str] | None = None


class Configured(Agent):
    entry: Entry
    _printed = ""

    def _fill(self, key: str) -> list[str]:
        turn, entry = self.turn, self.entry
        template: list[str] | None = getattr(entry, key)
        if not template:
            raise Unsupported(f"the agent's entry has no '{key}'")
        if turn.permissions not in entry.permissions:
            raise Unsupported(f"the agent's entry has no arguments for permissions '{turn.permissions}'")
        if turn.tool_server or (turn.model and not entry.model):
            raise Unsupported(
                f"the agent's entry has no way to {'delegate' if turn.tool_server else 'set a model'}"
            )
        words = [*template, *(entry.model or [] if turn.model else []), *entry.permissions[turn.permissions]]
        if any("{prompt}" in word for word in words):
            self.stdin = ""
        filled = (
            _PLACEHOLDER.sub(lambda found: getattr(turn, found[1]) or "", os.path.expanduser(word))
            for word in words
        )
        return [*filled, *turn.args]

    def argv(self) -> list[str]:
        return self._fill("resume" if self.turn.conversation else "start")

    def interactive_argv(self) -> list[str]:
        return self._fill("interactive_resume" if self.turn.conversation else "interactive")

    def line(self, text: str) -> bool:
        self.events.append(("text", line := plain(text), {"partial": True}))
        self._printed = (self._printed + line)[-TAIL_CHARACTERS:]
        self._find_conversation(line)
        return True

    def _find_conversation(self, text: str) -> None:
        found = self.entry.conversation and self.entry.conversation.search(text)
        if found and self.entry.resume and not self.conversation:
            self.conversation = found[1]

    def exited(self, status: int | None, stderr: str) -> None:
        self._find_conversation(plain(stderr))
        unknown = self.turn.conversation and self.entry.unknown_conversation
        if unknown and unknown.search(self._printed + stderr):
            self.error = RunError(code="agent_error", message="it does not know the conversation")
        else:
            self.replied = status == 0 or bool(self._printed.strip())
            self.result = self._printed.strip()


def adapter(table: dict[str, Any], where: str) -> type[Agent]:
    refuse_unknown(table, Entry.model_fields, where)
    try:
        entry = Entry.model_validate(table)
    except ValidationError as error:
        first = error.errors()[0]
        raise InvalidInput(f"{where}: bad {first['loc'][0]}: {first['msg']}") from None
    if entry.conversation and entry.conversation.groups != 1:
        raise InvalidInput(f"{where}: the conversation pattern needs exactly one (group), for the id")
    templates = [entry.start, entry.resume, entry.interactive, entry.interactive_resume, entry.model]
    words = " ".join(word for argv in [*templates, *entry.permissions.values()] for word in argv or ())
    refuse_unknown(_PLACEHOLDER.findall(words), _PLACEHOLDERS, f"{where}, in a placeholder")
    return type("Configured", (Configured,), {"entry": entry, "program": os.path.expanduser(entry.start[0])})
