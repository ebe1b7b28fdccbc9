"""Puts each Lua script together with the shared files."""

import hashlib
from functools import cache
from pathlib import Path

_FOLDER = Path(__file__).with_name("lua")
_SHARED = (
    "base",
    "log",
    "celery",
    "dispatch",
    "stats",
    "subagents",
    "runs",
    "kill",
    "leases",
    "requests",
    "views",
)


@cache
def script(name: str) -> tuple[str, str]:
    """The SHA-1 that Redis knows it by, and its text."""
    shared = "".join((_FOLDER / "lib" / f"{part}.lua").read_text("utf-8") for part in _SHARED)
    own = (_FOLDER / f"{name}.lua").read_text("utf-8")
    text = f"{shared}return respond(function()\n{own}end)\n"
    return hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest(), text
