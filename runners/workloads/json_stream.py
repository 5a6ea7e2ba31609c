"""The values in a JSON array or a file of JSON lines, one at a time, each with its line number."""

import re
from collections.abc import Iterator

from core.json_window import Window

LONGEST_VALUE = 64_000_000
# Comments and Markdown's fences come with text that was pasted.
_SEPARATORS = re.compile(r"(?:[\s,\x1e\x1a]|(?:#|//|```).*\n|```\Z)*")


def json_values(pieces: Iterator[str], source: str) -> Iterator[tuple[int, object]]:
    """An outer array is opened up, unless the file turns out to hold one array a line."""
    window = Window(pieces, source, longest=LONGEST_VALUE, strict=False)
    in_array = _peek(window) == "[" and not _starts_with_whole_line(window)
    window.position += in_array
    while next_letter := _peek(window):
        if in_array and next_letter == "]":
            window.position += 1
            in_array = _peek(window) == "["
            window.position += in_array
        else:
            yield window.line(), window.value()
    if in_array:
        raise window.ended()


def _peek(window: Window) -> str:
    while True:
        gap = _SEPARATORS.match(window.text, window.position)
        window.position = gap.end() if gap else window.position
        if window.position < len(window.text) or not window.read_more():
            return window.text[window.position : window.position + 1]


def _starts_with_whole_line(window: Window) -> bool:
    first, _, rest = window.text[window.position :].partition("\n")
    return first.rstrip().endswith("]") and rest.lstrip().startswith("[") and first[1:2] != "["
