"""What all commands share: the options that choose a store, exit codes, and the spinner."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Annotated, Any

import typer

import taskagents as api
from taskagents import Client, Run, State
from taskagents._checks import MAX_PROMPT_BYTES
from taskagents._settings import Settings, load_settings
from taskagents._store import finish
from taskagents._targets import resolve
from taskagents._text import decode_file, plain


class Exit(IntEnum):
    ERROR = 1
    USAGE = 2
    NO_SUCH_TARGET = 3
    REFUSED = 4
    UNCONFIRMED = 5
    UNAVAILABLE = 69
    TIMED_OUT = 124
    LOST = 125
    COULD_NOT_START = 127
    INTERRUPTED = 130
    KILLED = 137


EXIT_CODES: dict[type, Exit] = {
    api.InvalidInput: Exit.USAGE,
    api.WaitTimeout: Exit.TIMED_OUT,
    api.StopUnconfirmed: Exit.UNCONFIRMED,
    **dict.fromkeys((api.NotFound, api.AmbiguousTarget), Exit.NO_SUCH_TARGET),
    **dict.fromkeys((api.StoreUnavailable, api.StoreFull, api.IncompatibleStore), Exit.UNAVAILABLE),
    **dict.fromkeys(
        (api.AlreadyKilled, api.StillRunning, api.KeyConflict, api.LimitExceeded, api.NotAllowed),
        Exit.REFUSED,
    ),
}

Target = Annotated[str, typer.Argument(help="An id, a label, a prefix of either, a number, or 'last'.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Url = Annotated[str | None, typer.Option(help="The fleet's Redis. Without one, the local stack is used.")]
Namespace = Annotated[str | None, typer.Option(help="The prefix of all keys.")]
Owner = Annotated[str | None, typer.Option(help="Act for this owner alone.")]

app = typer.Typer(
    help="Run AI subagents on Celery workers, and kill or steer them for real.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def exit_code(run: Run) -> int:
    if run.state == State.FAILED:
        if run.error and run.error.code == "start_failed":
            return Exit.COULD_NOT_START
        return 128 - run.exit_code if run.exit_code and run.exit_code < 0 else run.exit_code or Exit.ERROR
    return {State.KILLED: Exit.KILLED, State.TIMED_OUT: Exit.TIMED_OUT, State.LOST: Exit.LOST}.get(
        run.state, 0
    )


def say(message: str) -> None:
    print(f"taskagents: {' '.join(plain(message).split())}", file=sys.stderr, flush=True)


@dataclass
class Invocation:
    options: dict[str, str] = field(default_factory=dict)
    command: list[str] | None = None

    def note(self, **options: str | None) -> None:
        self.options.update({name: value for name, value in options.items() if value is not None})

    def settings(self, **flags: Any) -> Settings:
        if self.options.get("url") == "":
            raise api.InvalidInput("--url is empty; leave it out to use the local stack")
        return load_settings(url=self.options.get("url"), namespace=self.options.get("namespace"), **flags)

    def reachable_settings(self) -> Settings:
        """With the local stack started, if no URL is set."""
        if (settings := self.settings()).url:
            return settings
        from taskagents._local import joined

        return joined(settings, say)

    @functools.cached_property
    def client(self) -> Client:
        client = client_for(self.reachable_settings())
        return client.scoped(self.options["owner"]) if "owner" in self.options else client

    def async_client(self) -> api.AsyncClient:
        client = api.AsyncClient._for(self.reachable_settings())
        return client.scoped(self.options["owner"]) if "owner" in self.options else client

    def find(self, target: str) -> str:
        return finish(resolve(self.client._session, target))


def client_for(settings: Settings) -> Client:
    # A person at a terminal would sooner hear of a wrong address than sit through the retries.
    if "timeout" not in settings.model_fields_set:
        settings = settings.model_copy(update={"timeout": 3})
    return Client._for(settings)


invocation = Invocation()


@app.callback(invoke_without_command=True)
def _before(
    url: Url = None,
    namespace: Namespace = None,
    owner: Owner = None,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        print(f"taskagents {api.__version__}")
        raise typer.Exit
    invocation.note(url=url, namespace=namespace, owner=owner)


def command(name: str, *, shared: str = "url namespace owner") -> Callable[[Callable[..., None]], Any]:
    """Registers a command that also takes the shared options after its name."""

    def register(function: Callable[..., None]) -> Any:
        @functools.wraps(function)
        def call(**arguments: Any) -> None:
            invocation.note(**{option: arguments.pop(option) for option in shared.split()})
            function(**arguments)

        own, common = inspect.signature(function), inspect.signature(_before).parameters
        extra = [common[option] for option in shared.split()]
        call.__signature__ = own.replace(parameters=[*own.parameters.values(), *extra])  # type: ignore[attr-defined]
        call.__annotations__ = {**function.__annotations__, **{each.name: each.annotation for each in extra}}
        app.command(name)(call)
        return function

    return register


@contextlib.contextmanager
def spinner(text: str) -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(plain(text))):
        yield


def read_text(argument: str, what: str) -> str:
    """The argument, or standard input for "-"."""
    if argument != "-":
        return argument
    data = sys.stdin.buffer.read(2 * MAX_PROMPT_BYTES + 4)
    if len(data) > 2 * MAX_PROMPT_BYTES + 2:  # too long in UTF-16 as well
        raise api.LimitExceeded(f"{what} is over the limit of 1 MiB; shorten it, or name a file in it")
    try:
        return decode_file(data)
    except UnicodeDecodeError as error:
        raise api.InvalidInput(f"{what} is not valid UTF-8 at byte {error.start}") from None
