"""One request on its way through the engine."""

from dataclasses import dataclass, field
from queue import SimpleQueue
from random import Random
from typing import Literal

from .detokenizer import Detokenizer
from .sampling_params import SamplingParams

FinishReason = Literal["stop", "length"]


@dataclass(frozen=True)
class Piece:
    """What one step added to a reply."""

    text: str
    finish_reason: FinishReason | None


@dataclass(eq=False)
class Sequence:
    prompt: list[int]
    params: SamplingParams
    max_tokens: int
    random: Random
    detokenizer: Detokenizer
    reading: range = range(0)
    """The positions of the prompt that the latest step took in. The cache holds those before them."""
    output: list[int] = field(default_factory=list)
    pieces: SimpleQueue[Piece] = field(default_factory=SimpleQueue)
    done: bool = False
    """Any thread may set this to abandon the request. Its slot is freed before the next step."""

    @property
    def length(self) -> int:
        return len(self.prompt) + len(self.output)

    def append(self, token: int, eos: list[int]) -> None:
        self.output.append(token)
        ends = token in eos and not self.params.ignore_eos
        text = "" if ends else self.detokenizer.push(token, len(self.output) > self.params.min_tokens)
        reason: FinishReason | None = None
        if ends or self.detokenizer.stopped:
            reason = "stop"
        elif len(self.output) == self.max_tokens:
            reason = "length"
        if reason:
            self.done = True
            text += self.detokenizer.flush()
        if text or reason:
            self.pieces.put(Piece(text, reason))
