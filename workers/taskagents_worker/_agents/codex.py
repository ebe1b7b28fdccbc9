import json
import re
from typing import Any

from taskagents_worker.agents import Agent

_TOKENS = {
    "input_tokens": "input_tokens",
    "cached_tokens": "cached_input_tokens",
    "output_tokens": "output_tokens",
}


class Codex(Agent):
    program = "codex"
    levels = ("read", "edit", "full")

    def _options(self) -> list[str]:
        turn, config = self.turn, dict[str, object]()
        if turn.permissions == "full":
            options = ["--dangerously-bypass-approvals-and-sandbox"]
        else:
            options = ["-s", "read-only" if turn.permissions == "read" else "workspace-write"]
        if turn.tool_server:
            server = {
                "command": turn.tool_server[0],
                "args": turn.tool_server[1:],
                "env_vars": [name for name in turn.env if name.startswith("TASKAGENTS_")],
                "default_tools_approval_mode": "approve",
                "required": True,  # or the first turn would not wait for it
                "startup_timeout_sec": 60,
            }
            config = {f"mcp_servers.taskagents.{key}": value for key, value in server.items()}
        for key, value in config.items():
            options += ["-c", f"{key}={json.dumps(value, ensure_ascii=False)}"]
        return [*options, *([f"--model={turn.model}"] if turn.model else []), *turn.args]

    def argv(self) -> list[str]:
        never_ask = [] if self.turn.permissions == "full" else ["-c", 'approval_policy="never"']
        resume = ["resume", self.turn.conversation] if self.turn.conversation else []
        # The options must come before "resume", and be given again on each.
        return [
            self.program,
            "exec",
            "--json",
            "--skip-git-repo-check",
            *never_ask,
            *self._options(),
            *resume,
            "-",
        ]

    def interactive_argv(self) -> list[str]:
        # Its daemon would do the work outside the run's tree.
        words = [word for word in (self.turn.conversation, self.turn.prompt) if word]
        resume = ["resume"] if self.turn.conversation else []
        return [self.program, *resume, "--no-daemon", *self._options(), "--", *words]

    def event(self, event: dict[str, Any]) -> None:
        match event["type"]:
            case "thread.started":
                self.conversation = event["thread_id"]
            case "item.started" | "item.completed":
                self._item(event["item"], event["type"] == "item.completed")
            case "error":  # only turn.failed is final
                self.emit(
                    "retry" if event["message"].startswith("Reconnecting") else "error", event["message"]
                )
            case "turn.failed":
                message = event["error"]["message"]
                status = re.search(r"status:? (\d{3})\b", message)
                self.fail(message, int(status[1]) if status else None)
                self.finished = True
            case "turn.completed":
                self.finished = True
                self.totals = {ours: event["usage"].get(theirs, 0) for ours, theirs in _TOKENS.items()}
                before = self.turn.totals  # its usage covers the whole thread
                if any(total < before.get(name, 0) for name, total in self.totals.items()):
                    before = {}
                self.add_usage(**{name: total - before.get(name, 0) for name, total in self.totals.items()})

    def _item(self, item: dict[str, Any], completed: bool) -> None:
        kind, failed = item["type"], item.get("status") in ("failed", "declined")
        match kind, completed:
            case "agent_message", True:
                self.emit("text", item["text"])
                self.result = item["text"]
            case "reasoning", True:
                self.emit("thinking", item["text"])
            case "error", True:
                self.emit("error", item["message"])
            case "command_execution", False:
                self.tool_call("shell", item, item["id"])
            case "command_execution", True:
                self.emit("tool_result", item["aggregated_output"], id=item["id"], is_error=failed)
            case "mcp_tool_call", False:
                self.tool_call(item["tool"], item["arguments"], item["id"])
            case "mcp_tool_call", True:
                content = (item.get("result") or {}).get("content", [])
                text = (item.get("error") or {}).get("message") or "\n".join(
                    part.get("text", "") for part in content
                )
                self.emit("tool_result", text, id=item["id"], is_error=failed)
            case "file_change" | "web_search", True:
                self.tool_call(kind, item.get("changes") or item.get("query"), item["id"])
        if item.get("status") == "declined":
            self.denied.append("shell" if kind == "command_execution" else kind)
