"""The result format: what one case measured in one launch, and what the engine answered to fixed prompts."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

from core.config.base import Record
from core.metrics import describe

# Other code recognises a run's warnings by these words. Runs are stored with them, so they never change.
CLIENT_BEHIND = "The client fell behind"
ONE_AT_A_TIME = "one at a time"
REUSED_PROMPTS = "in its prefix cache"
THIN_TAILS = "Too few requests"

PACKAGES = "packages"
"""The detail that lists what is installed, as `name==version`."""


class Value(Record):
    value: float
    unit: str


class Histogram(Record):
    """`counts[i]` values fell between `edges[i]` and `edges[i + 1]`."""

    edges: list[float]
    counts: list[int]


class Level(Record):
    """One step of a capacity search."""

    load: float
    """Users, or requests a second."""
    missed: list[str] = []
    """The limits that it broke, or why its run is void. Empty where it kept the SLO."""
    requests: int = 0
    metrics: dict[str, float] = {}


Way = Literal["alternating", "two_gpu_sets", "sequential"]


class Pairing(Record):
    """How a run shared the machine with the other arms' runs of its round."""

    way: Way
    reason: str | None = None
    """Why the arms were launched one after the other."""
    slices: int = 1
    passes: int = 1
    """How many times the case's load was sent. The run's counts are of all of them."""
    noise: float | None = None
    """The standard deviation of one pass's log ratio to the other arm, as its slices show it."""
    median_ratios: dict[str, float] = {}
    """For each median: its usual ratio, in one slice, to the geometric mean of all arms' in that slice."""


class RunResult(Record):
    case: str
    labels: dict[str, str] = {}
    """What the case is: its model, lengths, load and other settings. Its name is their short form."""
    valid: bool = True
    reason: str | None = None
    """Why the run is void. A void run is stored, and never charted or compared."""
    warnings: list[str] = []
    counts: dict[str, int] = {}
    metrics: dict[str, Value] = {}
    distributions: dict[str, Histogram] = {}
    timeline: dict[str, list[float | None]] = {}
    """Probe samples in columns of one length. `time_s` counts from the start of the load."""
    levels: list[Level] = []
    pairing: Pairing | None = None
    conditions: dict[str, str] = {}
    """What decides comparability, and no commit can change: workload, model, flags, hardware, driver."""
    details: dict[str, str] = {}
    """What the commit itself decides, and is blamed for: its version, packages and defaults."""


class Results(Record):
    format: Literal[1] = 1
    runs: list[RunResult]


def per_request(run: RunResult, name: str) -> float:
    return run.counts.get(name, 0) / max(1, run.counts.get("requests", 0) - run.counts.get("failed", 0))


def versions_in(listed: str) -> dict[str, str]:
    return {name: version for name, _, version in (word.partition("==") for word in listed.split())}


def with_units(numbers: Mapping[str, float]) -> dict[str, Value]:
    """Numbers in base units, keyed by names from the metric table."""
    return {name: Value(value=number, unit=describe(name).unit) for name, number in numbers.items()}


class Answer(Record):
    """The greedy reply to one fixed prompt, as the pieces in which it was streamed."""

    prompt: str
    tokens: list[str]


@dataclass(frozen=True)
class AnswerDifference:
    prompt: str
    index: int
    """Of the first token that differs, counted from 0."""
    before: str
    after: str
    """Empty on the side whose answer had already ended."""

    def describe(self) -> str:
        before, after = (_quote(token) if token else "the end" for token in (self.before, self.after))
        change = f"token {self.index + 1}: {before} became {after}"
        return f"The answer to {_quote(self.prompt)} differs from {change}."


def first_difference(before: Sequence[Answer], after: Sequence[Answer]) -> AnswerDifference | None:
    """Among the prompts that both answered. The same text, streamed in other pieces, is no difference."""
    later = {answer.prompt: answer.tokens for answer in after}
    for answer in before:
        tokens = later.get(answer.prompt)
        if tokens is None or "".join(tokens) == "".join(answer.tokens):
            continue
        offset = _shared_length("".join(answer.tokens), "".join(tokens))
        (old_index, old), (new_index, new) = _token_at(answer.tokens, offset), _token_at(tokens, offset)
        # A piece may hold several tokens, so the side with more pieces has the better count.
        return AnswerDifference(answer.prompt, max(old_index, new_index), old, new)
    return None


def is_deterministic(launches: Iterable[Sequence[Answer]]) -> bool | None:
    """Whether launches of one arm, with the same flags, agree. None until a prompt was answered twice."""
    replies: dict[str, list[str]] = {}
    for answers in launches:
        for answer in answers:
            replies.setdefault(answer.prompt, []).append("".join(answer.tokens))
    repeated = [texts for texts in replies.values() if len(texts) > 1]
    return all(len(set(texts)) == 1 for texts in repeated) if repeated else None


def _shared_length(one: str, other: str) -> int:
    unequal = (index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(unequal, min(len(one), len(other)))


def _token_at(tokens: Sequence[str], offset: int) -> tuple[int, str]:
    ends = accumulate(map(len, tokens))
    return next(((index, tokens[index]) for index, end in enumerate(ends) if end > offset), (len(tokens), ""))


def _quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
