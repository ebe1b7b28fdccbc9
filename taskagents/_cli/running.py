"""The commands that start, interrupt and continue runs."""

import inspect
import os
import signal
import sys
from typing import Annotated, Any

import typer

from taskagents import InvalidInput, LimitExceeded, Run, State
from taskagents import _describe as describe
from taskagents._checks import MAX_PROMPT_BYTES
from taskagents._cli import show
from taskagents._cli.base import Json, Target, command, invocation
from taskagents._cli.exits import Exit, exit_code
from taskagents._cli.show import say, spinner
from taskagents._models import UNFINISHED, lacks_agent, on_its_way
from taskagents._spec import checked_spec
from taskagents._text import decode_file


def _option(help: str, metavar: str = "TEXT") -> Any:
    return typer.Option(help=help, metavar=metavar)


Message = Annotated[list[str], typer.Argument(help="The instruction; '-' reads it from stdin.")]
Key = Annotated[str | None, _option("A repeat with the same key returns the first result.")]
Grace = Annotated[str, _option("Between SIGTERM and SIGKILL.", "DURATION")]
Timeout = Annotated[str, _option("How long to wait for the proof of death.", "DURATION")]
Wait = Annotated[bool, typer.Option(help="Wait for the proof of death.")]
Force = Annotated[bool, typer.Option("--force", help="Do without proof that a lost run is dead.")]


def _start(
    prompt: Annotated[str, typer.Argument(help="The task; '-' reads it from stdin.")] = "",
    agent: Annotated[
        str | None, _option("claude, codex, gemini, opencode, or one of your own.", "NAME")
    ] = None,
    label: Annotated[str | None, _option("A name to find it by.")] = None,
    cwd: Annotated[str | None, _option("A folder on the worker.", "PATH")] = None,
    env: Annotated[list[str] | None, _option("A bare NAME passes on your value.", "NAME[=VALUE]")] = None,
    model: Annotated[str | None, _option("The agent's model.")] = None,
    permissions: Annotated[str | None, _option("read, edit (the default) or full.", "LEVEL")] = None,
    agent_arg: Annotated[list[str] | None, _option("One more argument for the agent's CLI.")] = None,
    delegate: Annotated[bool, typer.Option("--delegate", help="Let the agent spawn subagents.")] = False,
    queue: Annotated[str | None, _option("Only workers of this queue take it.", "NAME")] = None,
    host: Annotated[str | None, _option("Only workers on this host take it.", "NAME")] = None,
    run_timeout: Annotated[str | None, _option("Stop it after this long, as in 2h.", "DURATION")] = None,
    idle_timeout: Annotated[str | None, _option("Stop it when silent for this long.", "DURATION")] = None,
    visible: Annotated[bool, typer.Option("--visible", help="Run it in a terminal window.")] = False,
    key: Key = None,
    json: Json = False,
) -> Run:
    argv = invocation.command
    if agent and argv and not prompt:  # "--" also guards a prompt that starts with a dash
        prompt, argv = " ".join(argv), None
    if not agent and argv is None:
        raise InvalidInput("give --agent NAME, or a command after --, as in: taskagents run -- echo hello")
    variables = dict(map(_variable, env or []))
    if local := not invocation.settings().url:
        cwd = os.path.abspath(os.path.expanduser(cwd or "."))
        if argv and "PATH" in os.environ:  # the worker has the PATH of whoever started the stack
            variables.setdefault("PATH", os.environ["PATH"])
    options: dict[str, Any] = {
        "agent": agent,
        "command": argv,
        "label": label,
        "cwd": cwd,
        "env": variables or None,
        "model": model,
        "permissions": permissions,
        "agent_args": agent_arg,
        "delegate": delegate or None,
        "visible": visible or None,
        "queue": queue,
        "host": host,
        "run_timeout": run_timeout,
        "idle_timeout": idle_timeout,
    }
    prompt = _read_text(prompt, "the prompt")
    checked_spec(prompt, **options)  # before any stack is started for it
    run = invocation.client.spawn(prompt, key=key, **options)
    if run.waiting and not on_its_way(run):
        say(f"{run.id} is waiting: {run.waiting}")
        if local and lacks_agent(run):
            say("the local worker looks for agents as it starts; `taskagents down` lets it start afresh")
    return run


def _read_text(argument: str, what: str) -> str:
    """The argument, or standard input for "-"."""
    if argument != "-":
        return argument
    data = sys.stdin.buffer.read(2 * MAX_PROMPT_BYTES + 4)
    if len(data) > 2 * MAX_PROMPT_BYTES + 2:  # too long in UTF-16 as well
        raise LimitExceeded(f"{what} is over the limit of 1 MiB; shorten it, or name a file in it")
    try:
        return decode_file(data)
    except UnicodeDecodeError as error:
        raise InvalidInput(f"{what} is not valid UTF-8 at byte {error.start}") from None


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals and name not in os.environ:
        raise InvalidInput("--env takes NAME=VALUE, or the name of a variable that is set")
    return name, value if equals else os.environ[name]


def _like_start(function: Any) -> Any:
    function.__signature__, function.__annotations__ = inspect.signature(_start), _start.__annotations__
    return function


@command("run")
@_like_start
def run_(**arguments: Any) -> None:
    """Start [PROMPT] --agent NAME or -- COMMAND, follow it, and exit with its code. Ctrl-C kills it."""
    for number in (signal.SIGINT, signal.SIGTERM):  # a script starts its background jobs with SIGINT ignored
        signal.signal(number, signal.default_int_handler)
    run = _start(**arguments)
    client, transcript = invocation.client, show.Transcript(split=True)
    try:
        for event in client.events(run.id, follow=True):
            if not arguments["json"]:
                transcript.add(event)
            if event.kind == "state" and event.run_id == run.id and event.text not in UNFINISHED:
                if not (replacement := client.get(run.id).replaced_by):
                    break
                run = run.model_copy(update={"id": replacement})
        transcript.end_line()
        run = client.wait(run.id)
    except (KeyboardInterrupt, BrokenPipeError):
        with spinner("killing"):
            say(describe.kill(client.kill(run.id)))
        raise typer.Exit(Exit.INTERRUPTED) from None
    if arguments["json"]:
        show.as_json(run)
    elif run.state != State.SUCCEEDED and not (run.error and run.error.code == "exit_status"):
        say(f"{run.id} {describe.status(run)}")
    raise typer.Exit(exit_code(run))


@command("spawn")
@_like_start
def spawn(**arguments: Any) -> None:
    """Start [PROMPT] --agent NAME or -- COMMAND in the background, and print the run's id."""
    run = _start(**arguments)
    show.either(arguments["json"], run, run.id)


@command("kill")
def kill(
    target: Target,
    grace: Grace = "3s",
    wait: Wait = True,
    timeout: Timeout = "30s",
    force: Force = False,
    key: Key = None,
    json: Json = False,
) -> None:
    """End a subagent, or 'all', with everything that it started."""
    client, options = invocation.client, dict[str, Any](grace=grace, wait=wait, timeout=timeout, force=force)
    with spinner("killing"):
        everything = target.casefold() == "all"
        result = (
            client.kill_all(**options)
            if everything
            else client.kill(invocation.find(target), key=key, **options)
        )
    show.either(json, result, describe.kill(result))


@command("steer")
def steer(
    target: Target,
    message: Message,
    grace: Grace = "3s",
    wait: Wait = True,
    timeout: Timeout = "30s",
    force: Force = False,
    key: Key = None,
    json: Json = False,
) -> None:
    """Interrupt a subagent, and have it go on with a new instruction."""
    text, found = _read_text(" ".join(message), "the message"), invocation.find(target)
    with spinner("steering"):
        run = invocation.client.steer(
            found, text, grace=grace, wait=wait, timeout=timeout, force=force, key=key
        )
    show.run(run, json)


@command("send")
def send(target: Target, message: Message, force: Force = False, key: Key = None, json: Json = False) -> None:
    """Queue a follow-up, without interrupting."""
    text = _read_text(" ".join(message), "the message")
    show.run(invocation.client.send(invocation.find(target), text, force=force, key=key), json)


@command("retry")
def retry(target: Target, force: Force = False, key: Key = None, json: Json = False) -> None:
    """Run a subagent that has ended again."""
    show.run(invocation.client.retry(invocation.find(target), force=force, key=key), json)
