import json
import os
import re
import uuid
from pathlib import Path
from typing import Any

from taskagents._text import decode_file
from taskagents_worker.agents import Agent, Unsupported

_MODES = {"read": "default", "edit": "auto_edit", "full": "yolo"}
_STATUSES = {status % 256: status for status in (400, 401, 403, 404, 429, 500, 502, 503, 504)}
_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', re.S)


class Gemini(Agent):
    program = "gemini"
    levels = ("read", "edit", "full")
    _answer = ""
    _last_error = "it failed without saying why"

    def _options(self) -> list[str]:
        turn = self.turn
        if turn.tool_server:
            self._add_server(list(turn.tool_server))
        valued = {"approval-mode": _MODES[turn.permissions], "model": turn.model, "resume": turn.conversation}
        return ["--skip-trust", *(f"--{flag}={value}" for flag, value in valued.items() if value), *turn.args]

    def _add_server(self, argv: list[str]) -> None:
        """It takes servers from a file only, so it gets a home whose other files link to the real ones."""
        env = self.turn.env
        real = Path(env.get("GEMINI_CLI_HOME") or env.get("HOME") or Path.home(), ".gemini")
        (real / "tmp").mkdir(parents=True, exist_ok=True)  # where it keeps conversations
        (stand_in := self.turn.scratch / ".gemini").mkdir(parents=True, mode=0o700)
        settings: dict[str, Any] = {}
        for entry in real.iterdir():
            if entry.name != "settings.json":
                (stand_in / entry.name).symlink_to(entry)
                continue
            try:
                settings = json.loads(_STRING_OR_COMMENT.sub(r"\1", decode_file(entry.read_bytes())))
            except ValueError as error:
                raise Unsupported(f"cannot read {entry} ({error})") from None
        passed = {name: f"${name}" for name in env if name.startswith("TASKAGENTS_")}
        server = {"command": argv[0], "args": argv[1:], "env": passed, "trust": True}
        settings.setdefault("mcpServers", {})["taskagents"] = server
        (stand_in / "settings.json").write_text(json.dumps(settings))
        self.env["GEMINI_CLI_HOME"] = str(self.turn.scratch)

    def _prompt(self) -> str:
        """It would run a leading /word as a command, and paste in the file of an @path."""

        def escaped(mention: re.Match[str]) -> str:
            path = os.path.join(self.turn.cwd, mention[1].rstrip(".") or "\0")
            return f"\\{mention[0]}" if os.path.lexists(path) else mention[0]

        text = re.sub(r"(?<!\\)@([^\s,;!?()\[\]{}@]{1,255})", escaped, self.turn.prompt)
        return f"\n{text}" if text.startswith("/") else text

    def argv(self) -> list[str]:
        self.stdin = self._prompt()
        return [self.program, "--output-format=stream-json", *self._options()]

    def interactive_argv(self) -> list[str]:
        options = self._options()
        if not self.turn.conversation:
            self.conversation = str(uuid.uuid4())
            options.append(f"--session-id={self.conversation}")
        return [
            self.program,
            *options,
            *([f"--prompt-interactive={self._prompt()}"] if self.turn.prompt else []),
        ]

    def event(self, event: dict[str, Any]) -> None:
        match event["type"]:
            case "init":
                self.conversation, self._tools = event["session_id"], dict[str, str]()
            case "message" if event["role"] == "assistant":
                self.emit("text", event["content"], partial=bool(event.get("delta")))
                self._answer += event["content"]
            case "tool_use":
                self._answer, self._tools[event["tool_id"]] = "", event["tool_name"]
                self.tool_call(event["tool_name"], event["parameters"], event["tool_id"])
            case "tool_result":
                error = event.get("error") or {}
                text = event.get("output") or error.get("message", "")
                self.emit("tool_result", text, id=event["tool_id"], is_error=event["status"] != "success")
                if error.get("type") in ("policy_violation", "tool_not_registered", "path_not_in_workspace"):
                    self.denied.append(self._tools.pop(event["tool_id"]))
            case "error":
                self.emit("error", event["message"])
                self._last_error = event["message"]
            case "result":
                self.finished, stats = True, event.get("stats", {})
                if event["status"] == "success":
                    self.result = self._answer
                else:
                    self.fail((event.get("error") or {}).get("message") or self._last_error)
                if stats.get("input_tokens"):
                    tokens = {name: stats[name] for name in ("input_tokens", "output_tokens")}
                    self.add_usage(**tokens, cached_tokens=stats.get("cached", 0))

    def exited(self, status: int | None, stderr: str) -> None:
        if self.error and status in _STATUSES:  # it exits with the HTTP status, modulo 256
            self.fail(self.error.message, _STATUSES[status])
        elif status == 41:
            self.fail(stderr.strip() or "it has no way to log in", 401)
