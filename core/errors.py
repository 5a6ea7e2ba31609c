"""Errors that reach the user as one message, with no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

EXIT_INTERRUPTED = 130
"""As a shell reports Ctrl-C."""


class PacelineError(Exception):
    """Something failed that the user can act on. The message names the cause and the fix."""

    exit_code = 1


class InputError(PacelineError):
    """A flag, a setting or a file is wrong."""

    exit_code = 2


def did_you_mean(wrong: str, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, or lists them when none is near."""
    names = sorted(valid)
    if nearest := get_close_matches(wrong.lower(), names, n=1):
        return f'Did you mean "{nearest[0]}"?'
    return f"Choose from: {', '.join(names)}." if names else "There are none."
