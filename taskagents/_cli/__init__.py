"""The `taskagents` command. Every verb only calls the client."""

import gc
import io
import os
import sys

from taskagents import TaskAgentsError
from taskagents._cli import attaching, fleet, reading, running, serving
from taskagents._cli.base import app, invocation
from taskagents._cli.exits import EXIT_CODES, Exit
from taskagents._cli.show import say

__all__ = ["attaching", "fleet", "main", "reading", "running", "serving"]


def main() -> None:
    gc.freeze()  # collecting what the imports made, at exit, would take a fifth of a short command
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    arguments = sys.argv[1:]
    # What follows "--" is the command, and must not be taken for the prompt.
    if "--" in arguments:
        split = arguments.index("--")
        if next((word for word in arguments[:split] if word in app_commands()), None) in ("run", "spawn"):
            arguments, invocation.command = arguments[:split], arguments[split + 1 :]
    try:
        app(args=arguments, prog_name="taskagents")
    except TaskAgentsError as error:
        say(str(error))
        sys.exit(EXIT_CODES.get(type(error), Exit.ERROR))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.exit(Exit.ERROR)


def app_commands() -> set[str | None]:
    return {command.name for command in app.registered_commands}
