"""How one request chooses its tokens and when it ends. The names and defaults are vLLM's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from .errors import RequestError


@dataclass(frozen=True)
class SamplingParams:
    max_tokens: int | None = 16
    """None fills the context."""
    min_tokens: int = 0
    ignore_eos: bool = False
    temperature: float = 1.0
    """0 is greedy."""
    top_p: float = 1.0
    top_k: int = 0
    """0 and -1 keep every token."""
    seed: int | None = None
    stop: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.max_tokens is not None and self.max_tokens < 1:
            raise RequestError(f"max_tokens must be at least 1, not {self.max_tokens}.")
        if not 0 <= self.min_tokens <= (self.max_tokens or math.inf):
            raise RequestError(f"min_tokens must lie between 0 and max_tokens, not {self.min_tokens}.")
        if not 0 <= self.temperature <= 100:
            raise RequestError(f"temperature must lie between 0 and 100, not {self.temperature}.")
        if not 0 < self.top_p <= 1:
            raise RequestError(f"top_p must be above 0 and at most 1, not {self.top_p}.")
        if self.top_k < -1:
            raise RequestError(f"top_k must be positive, or 0 to keep every token, not {self.top_k}.")
        if not all(isinstance(text, str) and text for text in self.stop_strings):
            raise RequestError("stop must be a string or a list of strings, none of them empty.")

    @property
    def greedy(self) -> bool:
        return self.temperature < 1e-5

    @property
    def stop_strings(self) -> Sequence[str]:
        return [self.stop] if isinstance(self.stop, str) else self.stop
