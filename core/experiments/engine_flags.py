"""Reading a list of an engine's flags, without knowing which of them take values."""

import re
from collections.abc import Sequence


def is_flag(word: str) -> bool:
    """A negative number is a value."""
    return bool(re.match(r"--?[A-Za-z]", word))


def flag_name(word: str) -> str:
    return word.partition("=")[0].replace("_", "-")


def value_of(flags: Sequence[str], names: Sequence[str]) -> str | None:
    for word, following in zip(flags, [*flags[1:], None], strict=False):
        if flag_name(word) in names:
            return word.partition("=")[2] or following
    return None


def without(flags: Sequence[str], names: Sequence[str]) -> list[str]:
    """Each of these flags goes with its values."""
    kept, dropping = [], False
    for word in flags:
        if is_flag(word):
            dropping = flag_name(word) in names
        if not dropping:
            kept.append(word)
    return kept
