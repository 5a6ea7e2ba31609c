"""Other tools' units, in Paceline's base units."""

import re
from functools import cache

from core.settings import SECONDS_IN

_SECONDS = {
    **{name: size for name, size in SECONDS_IN.items() if name not in ("", "m", "d")},
    **dict.fromkeys(["ns", "nsec", "nanoseconds"], 1e-9),
    **dict.fromkeys(["µs", "\N{GREEK SMALL LETTER MU}s", "usec", "microseconds"], 1e-6),
    **dict.fromkeys(["msec", "milliseconds"], 1e-3),
    **dict.fromkeys(["sec", "second", "seconds"], 1),
}
_BYTES = {"b": 1, "bytes": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_RATES = {"t": "tokens", "tok": "tokens", "req": "requests"}


@cache
def base_unit(unit: str) -> tuple[float, str]:
    """The factor that converts to the base unit, and its name. An unknown unit stays as it is."""
    top, _, bottom = (part.strip() for part in re.sub(r"\sper\s", "/", unit.lower()).partition("/"))
    if bottom in _SECONDS:
        size, name = (_BYTES[top], "bytes") if top in _BYTES else (1, _RATES.get(top, top))
        return size / _SECONDS[bottom], f"{name}/s"
    # Time or memory for each iteration is still time or memory.
    if top in _SECONDS:
        return _SECONDS[top], "s"
    return (_BYTES[top], "bytes") if top in _BYTES else (1, unit.strip())
