"""Durations and users' text, as people write and read them."""

import codecs
import math
import re

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = r"(\d+(?:\.\d*)?|\.\d+)\s*(ms|s|m|h|d)\s*"
_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b]*(?:\x07|\x1b\\)|[ -/]*[0-~])")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def parse_duration(text: str) -> float:
    lowered = text.strip().lower()
    if re.fullmatch(f"(?:{_DURATION_PART})+", lowered):
        return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_DURATION_PART, lowered))
    try:
        seconds = float(lowered)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise ValueError(f"{quoted(text)} is not a duration; write it like 90s, 15m, 2h or 1h30m")
    return seconds


def show_duration(seconds: float) -> str:
    whole = max(int(seconds), 0)
    if seconds < 10:
        return f"{max(seconds, 0):.1f}s"
    if whole < 60:
        return f"{whole}s"
    if whole < 3600:
        return f"{whole // 60}m{whole % 60:02}s"
    if whole < 86400:
        return f"{whole // 3600}h{whole % 3600 // 60:02}m"
    return f"{whole // 86400}d{whole % 86400 // 3600:02}h"


def decode_file(data: bytes) -> str:
    """UTF-8, or what Windows editors write when they begin with a byte order mark."""
    return data.decode(
        "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    )


def plain(text: str) -> str:
    """Without anything that a terminal would act on, other than newlines and tabs."""
    return _CONTROL.sub("", _ESCAPE.sub("", text))


def one_line(text: str, width: int = 80) -> str:
    line = " ".join(plain(text[: width * 20]).split())
    return line if len(line) <= width else line[: width - 1] + "…"


def quoted(value: object) -> str:
    """For an error message: short, and with odd characters made visible."""
    text = repr(value[:100] if isinstance(value, str) else value)
    return text if len(text) <= 80 else text[:77] + "..."


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
