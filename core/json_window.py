"""A place in JSON text that arrives in pieces. Only what is still unread is held."""

import json
from collections.abc import Iterator
from typing import Any

from core.errors import InputError

LONGEST_WORD = 16
"""An error this near the end of what has been read may be only a word or an escape cut in two."""


class Window:
    """`longest` bounds one value, in characters. Unless `strict`, a string may hold a line break."""

    def __init__(self, pieces: Iterator[str], source: str, *, longest: int, strict: bool) -> None:
        self.source = source
        self.text, self.position = "", 0
        self._pieces, self._longest = pieces, longest
        self._decode = json.JSONDecoder(strict=strict).raw_decode
        self._line, self._counted_to = 1, 0

    def line(self) -> int:
        self._line += self.text.count("\n", self._counted_to, self.position)
        self._counted_to = self.position
        return self._line

    def value(self) -> Any:
        """`NaN` and `Infinity` are accepted. After an error, the position is that of the fault."""
        while True:
            try:
                value, self.position = self._decode(self.text, self.position)
            except json.JSONDecodeError as error:
                unterminated = error.msg.startswith("Unterminated")
                if unterminated or error.pos > len(self.text) - LONGEST_WORD:
                    if len(self.text) - self.position > self._longest:
                        raise self._fault("is too large to read at once", "Split it into files") from None
                    if self.read_more():
                        continue
                self.position = error.pos
                if unterminated or not self.text[error.pos :].strip():
                    raise self.ended() from None
                raise self._fault(f"is broken ({error.msg.removesuffix(' at').lower()})") from None
            except (ValueError, RecursionError):
                raise self._fault("is broken (it nests too deep, or a number is too long)") from None
            return value

    def ended(self) -> InputError:
        return self._fault("ends too soon", "Check that whatever wrote or copied it ran to its end")

    def read_more(self) -> bool:
        """At least doubles what is unread, so that a long value is not parsed again and again."""
        self.line()
        unread, more = self.text[self.position :], ""
        for piece in self._pieces:
            more += piece
            if len(more) > len(unread):
                break
        if more:
            self.text, self.position, self._counted_to = unread + more, 0, 0
        return bool(more)

    def _fault(self, problem: str, advice: str = "Mend it there, and keep logs out of it") -> InputError:
        return InputError(f"{self.source}, line {self.line()}: the JSON {problem}. {advice}.")
