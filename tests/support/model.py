"""A scripted model server for the real agent CLIs: `model.py FOLDER`, on port 8400 of its namespace.

A request that offers tools takes the first step of FOLDER/steps.json and is added to
FOLDER/requests.jsonl. The last step repeats, unless it calls a tool. A step is one of
{"say": text}, {"shell": command}, {"tool": end of its name, "args": {...}}, {"status": 401}, {"hang": true}.
"""

import contextlib
import json
import secrets
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PORT = 8400
INPUT_TOKENS, OUTPUT_TOKENS = 100, 20
LOCK = threading.Lock()


def offered_tools(body):
    """Their namespaces by name."""
    inline = [
        tool for item in body.get("input", []) if isinstance(item, dict) for tool in item.get("tools", [])
    ]
    found = {}
    for tool in [*(body.get("tools") or []), *inline]:
        for member in tool.get("functionDeclarations") or tool.get("tools") or [tool.get("function", tool)]:
            found[member.get("name", "")] = tool["name"] if tool.get("type") == "namespace" else None
    return found


def tool_call(step, tools):
    for name, namespace in sorted(tools.items(), key=lambda pair: len(pair[0])):
        if "tool" in step and name.endswith(step["tool"]):
            return name, namespace, step.get("args", {})
        if "shell" in step and name.lower() in ("bash", "run_shell_command", "terminal"):
            return (
                name,
                namespace,
                {"command": step["shell"], "description": "a step", **step.get("args", {})},
            )
        if "shell" in step and name == "exec_command":
            return name, namespace, {"cmd": step["shell"], "yield_time_ms": 30000}


def anthropic(body, text, call):
    message = {
        "id": f"msg_{secrets.token_hex(8)}",
        "type": "message",
        "role": "assistant",
        "model": body["model"],
    }
    message["usage"] = {"input_tokens": INPUT_TOKENS, "output_tokens": 1}
    if call:
        block = {"type": "tool_use", "id": f"toolu_{secrets.token_hex(8)}", "name": call[0], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[2])}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": text}
    stop = {"stop_reason": "tool_use" if call else "end_turn"}
    if not body.get("stream"):
        return message | stop | {"content": [block | ({"input": call[2]} if call else {"text": text})]}
    return [
        {"type": "message_start", "message": message | {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": OUTPUT_TOKENS}},
        {"type": "message_stop"},
    ]


def openai(_, text, call):
    name = secrets.token_hex(8)
    if call:
        item = {
            "type": "function_call",
            "call_id": f"call_{name}",
            "name": call[0],
            "arguments": json.dumps(call[2]),
        }
        item |= {"namespace": call[1]} if call[1] else {}
    else:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
    usage = {
        "input_tokens": INPUT_TOKENS,
        "output_tokens": OUTPUT_TOKENS,
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    }
    return [
        {"type": "response.created", "response": {"id": name}},
        {"type": "response.output_item.done", "output_index": 0, "item": item | {"id": f"item_{name}"}},
        {"type": "response.completed", "response": {"id": name, "usage": usage}},
    ]


def google(_, text, call):
    part = {"functionCall": {"name": call[0], "args": call[2]}} if call else {"text": text}
    usage = {"promptTokenCount": INPUT_TOKENS, "candidatesTokenCount": OUTPUT_TOKENS}
    return {
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": usage,
    }


PROTOCOLS = {
    "/messages": anthropic,
    "/responses": openai,
    ":generateContent": google,
    ":streamGenerateContent": lambda *arguments: [google(*arguments)],
}


def next_step(body):
    with LOCK:
        steps = json.loads((FOLDER / "steps.json").read_text())
        step = steps[0] if steps else {"say": "nothing more to say"}
        if len(steps) > 1 or step.keys() & {"shell", "tool"}:
            (FOLDER / "steps.json").write_text(json.dumps(steps[1:]))
        with (FOLDER / "requests.jsonl").open("a") as log:
            log.write(json.dumps(body) + "\n")
        return step


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, reply, status=200):
        if streamed := isinstance(reply, list):
            names = (f"event: {event['type']}\n" if "type" in event else "" for event in reply)
            text = "".join(
                f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(names, reply, strict=True)
            )
        else:
            text = json.dumps(reply)
        with contextlib.suppress(OSError):
            self.send_response(status)
            self.send_header("Content-Type", "text/event-stream" if streamed else "application/json")
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text.encode())

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        path = self.path.partition("?")[0]
        protocol = next((reply for ending, reply in PROTOCOLS.items() if path.endswith(ending)), None)
        if not protocol:
            return self.answer({"input_tokens": 100, "totalTokens": 100}, 200 if "okens" in path else 404)
        tools = offered_tools(body)
        step = next_step(body) if tools else {"say": "A title"}
        if "hang" in step:
            time.sleep(120)
        if status := step.get("status"):
            kind = {401: "authentication_error", 429: "rate_limit_error"}.get(status, "api_error")
            return self.answer(
                {"type": "error", "error": {"type": kind, "code": status, "message": "refused"}}, status
            )
        self.answer(protocol(body, step.get("say", "that tool was not offered"), tool_call(step, tools)))


if __name__ == "__main__":
    FOLDER = Path(sys.argv[1])
    server = ThreadingHTTPServer(("127.0.0.1", PORT), Handler)
    (FOLDER / "listening").touch()
    server.serve_forever()
