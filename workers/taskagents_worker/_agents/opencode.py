import json
from typing import Any

from taskagents import RunError
from taskagents_worker.agents import Agent, Unsupported

# Left to itself it runs any shell command. "ask" would end a headless run, where "deny" lets it go on.
_DENIED = {"read": ("bash", "edit"), "edit": ("bash",), "full": ()}


class OpenCode(Agent):
    program = "opencode"
    levels = ("read", "edit", "full")

    def _merge(self, variable: str, **additions: Any) -> None:
        try:
            merged = json.loads(self.turn.env.get(variable) or "{}")
            for key, value in additions.items():
                merged[key] = {**merged.get(key, {}), **value} if isinstance(value, dict) else value
        except (ValueError, TypeError, AttributeError):
            raise Unsupported(f"{variable} is not a JSON object, so nothing can be added to it") from None
        self.env[variable] = json.dumps(merged)

    def _options(self) -> list[str]:
        turn = self.turn
        self._merge("OPENCODE_PERMISSION", **dict.fromkeys(_DENIED[turn.permissions], "deny"))
        if turn.tool_server:
            self._merge(
                "OPENCODE_CONFIG_CONTENT", mcp={"taskagents": {"type": "local", "command": turn.tool_server}}
            )
        valued = {"model": turn.model, "session": turn.conversation}
        options = [f"--{flag}={value}" for flag, value in valued.items() if value]
        return [*options, *(["--auto"] if turn.permissions == "full" else []), *turn.args]

    def argv(self) -> list[str]:
        return [self.program, "run", "--format=json", f"--dir={self.turn.cwd}", *self._options()]

    def interactive_argv(self) -> list[str]:
        return [
            self.program,
            *self._options(),
            *([f"--prompt={self.turn.prompt}"] if self.turn.prompt else []),
        ]

    def event(self, event: dict[str, Any]) -> None:
        self.conversation, part = self.conversation or event["sessionID"], event.get("part", {})
        match event["type"]:
            case "step_start":
                self.replied, self.finished, self.result = True, False, None
            case "text":
                self.emit("text", part["text"])
                self.result = f"{self.result}\n{part['text']}" if self.result else part["text"]
            case "reasoning":
                self.emit("thinking", part["text"])
            case "tool_use":
                state, error = part["state"], part["state"].get("error", "")
                self.tool_call(part["tool"], state["input"], part["callID"])
                self.emit(
                    "tool_result", state.get("output") or error, id=part["callID"], is_error=bool(error)
                )
                if "rejected permission" in error or "specified a rule" in error:
                    self.denied.append(part["tool"])
                elif part["tool"] == "invalid" and "unavailable tool" in state["input"].get("error", ""):
                    self.denied.append(state["input"]["tool"])
            case "step_finish":
                tokens, cache = part["tokens"], part["tokens"]["cache"]
                self.add_usage(
                    input_tokens=tokens["input"] + cache["read"] + cache["write"],
                    cached_tokens=cache["read"],
                    output_tokens=tokens["output"] + tokens["reasoning"],
                    cost_usd=part["cost"],
                )
                self.finished = part["reason"] == "stop"
            case "error":
                about = event["error"].get("data", {})
                self.fail(about.get("message") or event["error"]["name"], about.get("statusCode"))

    def exited(self, status: int | None, stderr: str) -> None:
        if status == 0 and self.denied and not self.finished and not self.error:
            message = f"it gave up when {self.denied[-1]} was denied; give it more permissions"
            self.error = RunError(code="denied", message=message)
