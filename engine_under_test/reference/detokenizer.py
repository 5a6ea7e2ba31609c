"""Turns a sequence's tokens into text as they come, and ends the text at a stop string."""

from collections.abc import Callable, Sequence


class Detokenizer:
    """Text is held back while it may be half a character, or the start of a stop string."""

    def __init__(self, decode: Callable[[list[int]], str], context: list[int], stops: Sequence[str]) -> None:
        self.decode = decode
        self.stops = stops
        self.stopped = False
        # A token's text can depend on those before it (a leading space), so a few stay as context.
        self.context = context if not decode(context).endswith("\ufffd") else []
        self.pending: list[int] = []
        self.held = ""

    def push(self, token: int, may_stop: bool) -> str:
        """The text that is now final."""
        self.pending.append(token)
        text = self._pending_text()
        if not text or text.endswith("\ufffd"):
            return ""
        self.context, self.pending = self.pending, []
        text = self.held + text
        if may_stop and (found := [text.index(stop) for stop in self.stops if stop in text]):
            self.stopped, self.held = True, ""
            return text[: min(found)]
        end = len(text) - self._possible_stop(text)
        self.held = text[end:]
        return text[:end]

    def flush(self) -> str:
        return self.held + self._pending_text()

    def _pending_text(self) -> str:
        return self.decode(self.context + self.pending)[len(self.decode(self.context)) :]

    def _possible_stop(self, text: str) -> int:
        """The length of the longest end of `text` that starts a stop string."""
        sizes = (
            size
            for stop in self.stops
            for size in range(1, min(len(stop), len(text) + 1))
            if text.endswith(stop[:size])
        )
        return max(sizes, default=0)
