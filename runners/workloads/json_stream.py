"""The values in a JSON array or a file of JSON lines, one at a time, each with its line number."""

import json
import re
from collections.abc import Iterator

from core.errors import InputError

LONGEST_VALUE = 64_000_000
LONGEST_WORD = 16
"""An error this near the end of what has been read may be only a word or an escape cut in two."""

_SEPARATORS = re.compile(r"[\s,\x1e\x1a]*")
_decode = json.JSONDecoder(strict=False).raw_decode


def json_values(pieces: Iterator[str], source: str) -> Iterator[tuple[int, object]]:
    """An outer array is opened up, unless the file turns out to hold one array a line."""
    window = _Window(pieces, source)
    in_array = window.peek() == "[" and not window.starts_with_whole_line()
    window.position += in_array
    while next_letter := window.peek():
        if in_array and next_letter == "]":
            window.position += 1
            in_array = window.peek() == "["
            window.position += in_array
        else:
            yield window.line(), window.value()
    if in_array:
        raise InputError(f"{source} ends before its array closes. The file may be cut short.")


class _Window:
    def __init__(self, pieces: Iterator[str], source: str) -> None:
        self._pieces, self._source = pieces, source
        self._text, self.position = "", 0
        self._line, self._counted_to = 1, 0

    def peek(self) -> str:
        while True:
            gap = _SEPARATORS.match(self._text, self.position)
            self.position = gap.end() if gap else self.position
            if self.position < len(self._text) or not self._read_more():
                return self._text[self.position : self.position + 1]

    def starts_with_whole_line(self) -> bool:
        first, _, rest = self._text[self.position :].partition("\n")
        return first.rstrip().endswith("]") and rest.lstrip().startswith("[") and first[1:2] != "["

    def line(self) -> int:
        self._line += self._text.count("\n", self._counted_to, self.position)
        self._counted_to = self.position
        return self._line

    def value(self) -> object:
        while True:
            try:
                value, self.position = _decode(self._text, self.position)
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or error.pos > len(self._text) - LONGEST_WORD
                if cut and len(self._text) < LONGEST_VALUE and self._read_more():
                    continue
                ended = error.pos >= len(self._text.rstrip()) or error.msg.startswith("Unterminated")
                self.position = self.position if ended else error.pos
                problem = "it stops midway" if ended else error.msg.removesuffix(" at").lower()
                raise InputError(f"{self._source}, line {self.line()}: not valid JSON ({problem}).") from None
            except (ValueError, RecursionError):
                raise InputError(f"{self._source}, line {self.line()}: not valid JSON.") from None
            return value

    def _read_more(self) -> bool:
        """At least doubles what is unread, so that a long value is not parsed again and again."""
        self.line()
        unread, more = self._text[self.position :], ""
        for piece in self._pieces:
            more += piece
            if len(more) > len(unread):
                break
        if more:
            self._text, self.position, self._counted_to = unread + more, 0, 0
        return bool(more)
