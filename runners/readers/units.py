"""Other tools' units, in Paceline's base units."""

import re
import unicodedata
from functools import lru_cache

from core.settings import SECONDS_IN
from core.text import tidy

_SECONDS = {
    **{name: size for name, size in SECONDS_IN.items() if name not in ("", "m", "d")},
    **dict.fromkeys(["ns", "nsec", "nanos", "nanoseconds"], 1e-9),
    **dict.fromkeys(["\N{GREEK SMALL LETTER MU}s", "usec", "micros", "microseconds"], 1e-6),
    **dict.fromkeys(["msec", "millis", "milliseconds"], 1e-3),
    **dict.fromkeys(["sec", "secs", "second", "seconds"], 1),
    "minutes": 60,
}
_BYTES = {"b": 1, "bytes": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_COUNTED = {
    **dict.fromkeys(["t", "tok", "toks", "token", "tokens"], "tokens"),
    **dict.fromkeys(["req", "reqs", "request", "requests"], "requests"),
}
_OTHERS: dict[str, tuple[float, str]] = {
    **dict.fromkeys(["%", "pct", "percent"], (0.01, "ratio")),
    **dict.fromkeys(["j", "joule", "joules"], (1, "joules")),
    **dict.fromkeys(["rps", "qps"], (1, "requests/s")),
    **dict.fromkeys(["tokens/j", "tokens/joule"], (1, "tokens/joule")),
    **{name: (1, name) for name in ("ratio", "tokens", "requests", "users", "cores", "count")},
    "kj": (1e3, "joules"),
    "tps": (1, "tokens/s"),
}


@lru_cache(maxsize=1000)
def base_unit(unit: str) -> tuple[float, str]:
    """The factor that converts to the base unit, and its name. An unknown unit stays as it is."""
    return _known(unit) or (1, tidy(unit))


def is_unit(word: str) -> bool:
    return _known(word) is not None


def _known(unit: str) -> tuple[float, str] | None:
    written = tidy(unicodedata.normalize("NFKC", unit)).lower().rstrip(".")
    written = re.sub(r"(^| )per ", "/", written).removesuffix("/user")
    top, _, bottom = (part.strip() for part in written.partition("/"))
    if bottom in _SECONDS:
        size, name = (_BYTES[top], "bytes") if top in _BYTES else (1, _COUNTED.get(top, top))
        return size / _SECONDS[bottom], f"{name}/s"
    # Time or memory for each iteration is still time or memory.
    if top in _SECONDS:
        return _SECONDS[top], "s"
    return (_BYTES[top], "bytes") if top in _BYTES else _OTHERS.get(written)
