"""A first guess at how long a suite takes, for before anything has been measured."""

from dataclasses import dataclass
from math import ceil
from random import Random
from statistics import mean

from core.cases import Case
from core.lengths import draw
from core.workload import DEFAULT_TOKENS

DATASET_TOKENS = 256
COMMAND_S = 60
OFFLINE_BATCH = 64


@dataclass(frozen=True)
class Pace:
    prompt_tokens_per_s: float
    step_s: float
    """To give every stream in a batch one token."""
    start_s: float


ON_A_GPU = Pace(10_000, 0.015, 60)
ON_A_CPU = Pace(200, 0.1, 20)


def case_seconds(case: Case, pace: Pace) -> float:
    if case.command:
        return COMMAND_S
    if case.request_limit is None:
        return case.duration or 0
    default = DATASET_TOKENS if case.dataset else DEFAULT_TOKENS
    prompt, reply = (typical(length or default) for length in (case.input_tokens, case.output_tokens))
    reading_s = case.request_limit * prompt / pace.prompt_tokens_per_s
    if case.rate:
        seconds = max(case.request_limit / case.turns / case.rate, reading_s) + reply * pace.step_s
    else:
        at_once = case.concurrency or (OFFLINE_BATCH if case.offline else 1)
        seconds = reading_s + ceil(case.request_limit / at_once) * (reply * pace.step_s + case.think_time)
    return min(seconds, case.duration or seconds)


def typical(length: int | str) -> float:
    random = Random(0)
    return mean(draw(length, random) for _ in range(100))
