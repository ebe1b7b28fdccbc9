import json
import os
import uuid
from typing import Any

from taskagents_worker.agents import Agent

_WRITERS = "Bash,Monitor,Edit,Write,NotebookEdit"
AUTH_ATTEMPTS = 3  # it would try a refused key for three minutes


class Claude(Agent):
    program = "claude"
    levels = ("read", "edit", "full")

    def _options(self) -> list[str]:
        turn, allowed = self.turn, []
        if turn.permissions == "read":
            options = ["--permission-mode=dontAsk", f"--disallowedTools={_WRITERS}"]
        elif turn.permissions == "full" and os.geteuid() != 0:
            options = ["--dangerously-skip-permissions"]
        else:
            options = ["--permission-mode=acceptEdits"]
            if turn.permissions == "full":  # as root it refuses the flag above
                allowed.append(f"{_WRITERS},Read,WebFetch,WebSearch")
        if turn.tool_server:
            server = {"command": turn.tool_server[0], "args": turn.tool_server[1:]}
            options.append(f"--mcp-config={json.dumps({'mcpServers': {'taskagents': server}})}")
            allowed.append("mcp__taskagents")
        valued = {"allowedTools": ",".join(allowed), "model": turn.model, "resume": turn.conversation}
        return [*options, *(f"--{flag}={value}" for flag, value in valued.items() if value), *turn.args]

    def _prompt(self) -> str:
        return f"\n{self.turn.prompt}" if self.turn.prompt.startswith("/") else self.turn.prompt

    def argv(self) -> list[str]:
        self.stdin = self._prompt()
        stream = ["--output-format=stream-json", "--verbose", "--include-partial-messages"]
        return [self.program, "-p", *stream, *self._options()]

    def interactive_argv(self) -> list[str]:
        preset = []
        if not self.turn.conversation:
            self.conversation = str(uuid.uuid4())
            preset = [f"--session-id={self.conversation}"]
        return [
            self.program,
            *preset,
            *self._options(),
            *(["--", self._prompt()] if self.turn.prompt else []),
        ]

    def line(self, text: str) -> bool:
        event = json.loads(text)
        self.event(event)
        return bool(event["type"] != "stream_event")

    def event(self, event: dict[str, Any]) -> None:
        match event["type"], event.get("subtype"):
            case "system", "init":
                self.conversation, self.finished = event["session_id"], False
            case "system", "permission_denied":
                self.denied.append(event["tool_name"])
            case "system", "api_retry":
                status = event.get("error_status")
                self.emit("retry", f"attempt {event['attempt']}: {event.get('error')}", status=status)
                if status in (401, 403) and event["attempt"] >= AUTH_ATTEMPTS:
                    self.fail(f"the API refused the credentials ({status})", status)
                    self.finished = True
            case "stream_event", _:
                self._count_partial(event["event"])
            case "assistant" | "user", _ if isinstance(event["message"]["content"], list):
                for block in event["message"]["content"]:
                    self._block(block, event)
            case "result", _:
                self._result(event)

    def _block(self, block: dict[str, Any], event: dict[str, Any]) -> None:
        match block["type"]:
            case "text" if event["type"] == "assistant" and event["message"].get("model") != "<synthetic>":
                self.emit("text", block["text"])
            case "thinking":
                self.emit("thinking", block["thinking"])
            case "tool_use":
                self.tool_call(block["name"], block["input"], block["id"])
            case "tool_result":
                content = block.get("content", "")
                if isinstance(content, list):
                    content = "\n".join(part.get("text") or f"[{part['type']}]" for part in content)
                self.emit(
                    "tool_result", content, id=block["tool_use_id"], is_error=bool(block.get("is_error"))
                )

    def _count_partial(self, part: dict[str, Any]) -> None:
        """A run that is stopped prints no result, so its tokens are counted as they go."""
        if part["type"] == "message_start":
            used = part["message"]["usage"]
            cached = used.get("cache_read_input_tokens") or 0
            fresh = used["input_tokens"] + (used.get("cache_creation_input_tokens") or 0)
            self.add_usage(input_tokens=fresh + cached, cached_tokens=cached)
        elif part["type"] == "message_delta":
            self.add_usage(output_tokens=part["usage"]["output_tokens"])

    def _result(self, event: dict[str, Any]) -> None:
        self.finished = True
        self.denied = [denial["tool_name"] for denial in event.get("permission_denials", [])] or self.denied
        if event.get("is_error"):  # though its subtype says success
            message = event.get("result") or "; ".join(event.get("errors", [])) or event["subtype"]
            self.fail(message, event.get("api_error_status"))
        else:
            self.result, self.error = event.get("result"), None
        if not (self.usage and self.usage.output_tokens) and event.get("usage", {}).get("output_tokens"):
            self.usage = None  # no partial message told them
            self._count_partial({"type": "message_start", "message": event})
            self._count_partial({**event, "type": "message_delta"})
        if total := event.get("total_cost_usd"):
            # The total covers the whole conversation, unless a SIGKILL made the CLI forget it.
            output = sum(model["outputTokens"] for model in event.get("modelUsage", {}).values())
            before = self.totals or self.turn.totals
            own = (self.usage.output_tokens or 0) if self.usage and not self.totals else 0
            forgot = total < before.get("cost", 0) or 0 < output < before.get("output", 0) + own
            self.add_usage(cost_usd=total - (0 if forgot else before.get("cost", 0)))
            self.totals = {"cost": total, "output": output}
