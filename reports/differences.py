"""What differs between two runs' conditions or details, in words."""

from collections.abc import Mapping

LONGEST_VALUE = 120


def differences(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    return [
        f"{name}: {shorten(old, new)} → {shorten(new, old)}"
        for name in sorted(before.keys() | after.keys())
        if (old := before.get(name, "")) != (new := after.get(name, ""))
    ]


def shorten(value: str, other: str) -> str:
    """Of a long list, such as the installed packages, only the words that the other side lacks."""
    if max(len(value), len(other)) > LONGEST_VALUE:
        shared = set(other.split())
        value = " ".join(word for word in value.split() if word not in shared)
    return (value if len(value) <= LONGEST_VALUE else value[:LONGEST_VALUE] + "…") or "none"
