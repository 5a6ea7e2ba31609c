"""The JSON objects in a file: alone, one a line or in arrays, with log lines around them."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from core.errors import InputError
from core.json_window import Window

Document = dict[str, Any]

LONGEST_DOCUMENT = 500_000_000
OBJECT_START = re.compile(r'\{\s*(?:"|/[/*])')
KEPT = 256
"""The characters held back between pieces, in which an object or its array may be starting."""
# A script's assignment counts as nothing.
_NOTHING_BEFORE = re.compile(r"[\s,\[\]]*|\s*window\.\w+\s*=\s*")
_decode_line = msgspec.json.Decoder().decode


def json_documents(text: str, source: str) -> Iterator[Document]:
    return (document for _, document in numbered_documents(iter([text]), source))


def numbered_documents(pieces: Iterator[str], source: str) -> Iterator[tuple[int, Document]]:
    """Each with its first line. Broken JSON is an error, unless it only turns up within a log line."""
    window = Window(pieces, source, longest=LONGEST_DOCUMENT, strict=True)
    in_array = False
    while True:
        start = OBJECT_START.search(window.text, window.position)
        gap = window.text[window.position : start.start() if start else None]
        in_array &= "]" not in gap
        if not start:
            window.position = max(window.position, len(window.text) - KEPT)
            if window.read_more():
                continue
            break
        starts_line = bool(_NOTHING_BEFORE.fullmatch(gap.rpartition("\n")[2]))
        window.position = start.start()
        line = window.line()
        try:
            document = window.value()
        except InputError:
            if starts_line:
                raise
            window.position += 1
            continue
        in_array |= gap.rstrip().endswith("[")
        yield line, document
        yield from _whole_lines(window)
    if in_array:
        window.position = len(window.text.rstrip())
        raise window.ended()


def _whole_lines(window: Window) -> Iterator[tuple[int, Document]]:
    """The quick way through JSON lines. It leaves the first line that is anything else."""
    text, position, line = window.text, window.position, window.line()
    while text.startswith('\n{"', position) and (end := text.find("\n", position + 1)) > 0:
        try:
            document = _decode_line(text[position:end])
        except (msgspec.DecodeError, ValueError, RecursionError):
            break
        position, line = end, line + 1
        yield line, document
    window.position = position
