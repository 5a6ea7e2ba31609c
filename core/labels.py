"""What imported files call their commits: shas, versions, build numbers or dates."""

import re
from collections.abc import Iterable

SHORTEST_SHA = 7
_HEX = re.compile(rf"[0-9a-f]{{{SHORTEST_SHA},64}}", re.IGNORECASE)
_DESCRIBED = re.compile(rf"[-+.]g({_HEX.pattern})\b")
_VERSION = re.compile(r"[A-Za-z]*[-_ #]?\d[\w.+-]*")


def is_full_sha(label: str) -> bool:
    return len(label) in (40, 64) and _HEX.fullmatch(label) is not None


def is_sha(label: str) -> bool:
    """Digits alone are more likely a build number or a date."""
    return is_full_sha(label) or (_HEX.fullmatch(label) is not None and not label.isdigit())


def is_version(label: str) -> bool:
    return _VERSION.fullmatch(label) is not None and not is_sha(label)


def possible_sha(label: str) -> str | None:
    """What is worth asking git about, as in `v0.8.5-12-g9f2c1e7` and `0.8.5.dev12+g9f2c1e7`."""
    if _HEX.fullmatch(label):
        return label
    return described[1] if (described := _DESCRIBED.search(label)) else None


def longest_spellings(labels: Iterable[str]) -> dict[str, str]:
    """For each label that is the start of a longer sha among them, that sha."""
    longest: dict[str, str] = {}
    following = ""
    for label in sorted(filter(_HEX.fullmatch, labels), reverse=True):
        if following.startswith(label) and is_sha(following):
            longest[label] = following
        else:
            following = label
    return longest
