"""The JSON documents in a file: one, one a line, or several, with log lines around them."""

import json
import re
from collections.abc import Iterator
from typing import Any

from core.errors import InputError

# `[INFO]` and `[12:00:01]` start log lines, so an array counts only when it holds objects.
_START = re.compile(r'[ \t]*((?:\[\s*)?\{\s*")')


def json_documents(text: str, source: str) -> Iterator[Any]:
    """Each object, or array of objects, that starts a line or follows another. `NaN` is accepted."""
    decoder = json.JSONDecoder()
    position = 0
    while position < len(text):
        if start := _START.match(text, position):
            try:
                document, position = decoder.raw_decode(text, start.start(1))
            except json.JSONDecodeError as error:
                ended = error.pos >= len(text.rstrip())
                problem = "ends too soon" if ended else f"is broken ({error.msg})"
                raise InputError(
                    f"{source}, line {error.lineno}: the JSON {problem}. "
                    "Check that the program that wrote it ran to its end, and logged elsewhere."
                ) from error
            yield document
        else:
            position = text.find("\n", position) + 1 or len(text)
