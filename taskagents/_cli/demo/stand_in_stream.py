"""The dashboard demo's agent. It calls no model: it makes up a stream in Claude Code's format."""

import json
import random
import subprocess
import sys
import time
import uuid
from typing import Any

STEPS = [
    (
        "I'll start by finding where this is handled.",
        "Grep",
        "rg -n 'def charge' src/",
        "src/billing/charge.py:41",
    ),
    ("", "Read", "src/billing/charge.py", "def charge(order, *, retries=3):\n    ..."),
    (
        "The retry loop reuses the request but not its idempotency key.",
        "Bash",
        "pytest tests/billing",
        "1 failed",
    ),
    ("That reproduces it. I'll make the key once, outside the loop.", "Edit", "src/billing/charge.py", "ok"),
    ("Now the whole suite, to see that nothing else depended on it.", "Bash", "pytest -q", "412 passed"),
]


def say(type: str, **fields: Any) -> None:
    print(json.dumps({"type": type, **fields}), flush=True)


def main() -> None:
    prompt = sys.stdin.read()
    resumed = [word.partition("=")[2] for word in sys.argv if word.startswith("--resume=")]
    say("system", subtype="init", session_id=resumed[0] if resumed else str(uuid.uuid4()))
    pace = 12 if "carefully" in prompt else random.uniform(0.3, 4)
    for number, (thought, tool, argument, output) in enumerate(STEPS):
        call = {
            "type": "tool_use",
            "id": (id := uuid.uuid4().hex),
            "name": tool,
            "input": {"command": argument},
        }
        say("assistant", message={"content": [{"type": "text", "text": thought}, call][not thought :]})
        subprocess.run(["sh", "-c", f"sleep {pace * number / 2:.2f} | cat"], check=False)
        say("user", message={"content": [{"type": "tool_result", "tool_use_id": id, "content": output}]})
    time.sleep(pace / 2)
    usage = {"input_tokens": random.randrange(20_000, 90_000), "output_tokens": random.randrange(800, 4000)}
    if random.random() < 0.08:
        say("result", is_error=True, api_error_status=429, result="Rate limit reached", usage=usage)
        return
    answer = "Fixed, and the tests pass."
    say("assistant", message={"content": [{"type": "text", "text": answer}]})
    say("result", result=answer, usage=usage, total_cost_usd=usage["input_tokens"] * 3e-6)


if __name__ == "__main__":
    main()
