"""Settings: arguments first, then TASKAGENTS_* variables, then the TOML file."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from taskagents import _checks as check
from taskagents._errors import InvalidInput
from taskagents._text import decode_file, quoted

PREFIX = "TASKAGENTS_"


def _names(value: object) -> object:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


Seconds = Annotated[float, Field(gt=0), BeforeValidator(lambda value: check.seconds("it", value))]
Name = Annotated[str, AfterValidator(lambda value: check.name("it", value))]
Names = Annotated[list[Name], NoDecode, BeforeValidator(_names)]
Folder = Annotated[Path, AfterValidator(lambda path: Path(os.path.expanduser(path)).absolute())]


class Settings(BaseSettings):
    """docs/settings.md describes each."""

    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    url: str | None = Field(default=None, repr=False)
    namespace: Name = "taskagents"
    home: Folder = Path("~/.taskagents")
    timeout: Seconds = 10

    max_depth: int = Field(default=3, ge=0, le=20)
    max_children: int = Field(default=8, ge=0)
    max_family: int = Field(default=64, ge=1)
    model_commands: bool = False

    token: str | None = Field(default=None, repr=False)
    read_token: str | None = Field(default=None, repr=False)

    name: Name | None = None
    host: Name | None = None
    slots: int = Field(default=16, ge=1, le=100_000)
    queues: Names = Field(default=["default"], min_length=1)
    commands: bool = True
    offer: Annotated[list[Name] | None, NoDecode, BeforeValidator(_names)] = None
    agents: dict[str, dict[str, Any]] = {}
    terminal: str | None = None
    lease: Seconds = 120
    retention: Seconds = 7 * 86400
    run_output: ByteSize = Field(default=ByteSize(4 << 20), ge=1 << 10)
    total_output: ByteSize = Field(default=ByteSize(1 << 30), ge=1 << 10)

    @classmethod
    def settings_customise_sources(cls, settings_cls: Any, *args: Any, **sources: Any) -> tuple[Any, ...]:
        given, environment = sources["init_settings"], sources["env_settings"]
        return given, environment, lambda: _read_file(config_path(given().get("home")))


def config_path(home: object = None) -> Path:
    folder = home or os.environ.get(f"{PREFIX}HOME") or Settings.model_fields["home"].default
    return Path(os.path.expanduser(os.environ.get(f"{PREFIX}CONFIG") or f"{folder}/config.toml"))


def _read_file(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
    except OSError as error:
        if isinstance(error, FileNotFoundError | NotADirectoryError) and not os.environ.get(
            f"{PREFIX}CONFIG"
        ):
            return {}
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None
    import tomllib

    try:
        values = tomllib.loads(decode_file(data))
    except UnicodeDecodeError:
        raise InvalidInput(f"{path} is not UTF-8; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InvalidInput(f"{path} is not valid TOML: {error}") from None
    refuse_unknown(values, Settings.model_fields, str(path))
    return values


def refuse_unknown(keys: Iterable[str], known: Iterable[str], where: str) -> None:
    for key in keys:
        if key not in known:
            from difflib import get_close_matches

            nearest = get_close_matches(key.lower(), known, n=1, cutoff=0)[0]
            raise InvalidInput(f"{where}: unknown key {quoted(key)}; the nearest valid one is '{nearest}'")


def load_settings(**given: Any) -> Settings:
    given = {field: value for field, value in given.items() if value is not None}
    try:
        return Settings(**given)
    except ValidationError as error:
        first = error.errors()[0]
        field, path = str(first["loc"][0]), ".".join(map(str, first["loc"]))
        if field in given:
            where = path
        elif os.environ.get(PREFIX + field.upper()):
            where = PREFIX + field.upper()
        else:
            where = f"{path} in {config_path(given.get('home'))}"
        raise InvalidInput(
            f"bad {where}: {first['msg'].removeprefix('Value error, ').removeprefix('it: ')}"
        ) from None
    except ValueError as error:  # pydantic-settings wraps whatever a source raises
        raise error if isinstance(error, InvalidInput) else InvalidInput(f"bad setting: {error}") from None
