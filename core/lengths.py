"""A number of tokens: exact, or drawn from a distribution."""

import re
from math import log, sqrt
from random import Random
from typing import Annotated

from pydantic import BeforeValidator

LONGEST = 10_000_000
UNIFORM = re.compile(r"(\d+)(?:-|–|\.\.)(\d+)")
BELL = re.compile(r"(normal|lognormal)\((\d+),(\d+)\)")


def parse_length(written: object) -> int | str:
    """The one spelling of a length: `128`, `"64-256"`, `"normal(128,32)"` or `"lognormal(128,64)"`."""
    text = re.sub(r"\s", "", str(written)).lower()
    if whole := re.fullmatch(r"(-?\d+)(\.0*)?", text):
        return _in_range(int(whole[1]))
    if uniform := UNIFORM.fullmatch(text):
        low, high = sorted(_in_range(int(bound)) for bound in uniform.groups())
        return f"{low}-{high}"
    if bell := BELL.fullmatch(text):
        return f"{bell[1]}({_in_range(int(bell[2]))},{int(bell[3])})"
    raise ValueError(
        f'"{written}" is not a length. Write it like 128, "64-256", "normal(128,32)" or "lognormal(128,64)"'
    )


def _in_range(tokens: int) -> int:
    if not 1 <= tokens <= LONGEST:
        raise ValueError(f"{tokens} is not between 1 and {LONGEST:,} tokens")
    return tokens


Length = Annotated[int | str, BeforeValidator(parse_length)]


def draw(length: int | str, random: Random) -> int:
    """Both bells are given by the mean and standard deviation of the lengths themselves."""
    if isinstance(length, int):
        return length
    if uniform := UNIFORM.fullmatch(length):
        return random.randint(int(uniform[1]), int(uniform[2]))
    bell = BELL.fullmatch(length)
    assert bell, length
    mean, deviation = int(bell[2]), int(bell[3])
    if bell[1] == "normal":
        tokens = random.normalvariate(mean, deviation)
    else:
        variance = log(1 + (deviation / mean) ** 2)
        tokens = random.lognormvariate(log(mean) - variance / 2, sqrt(variance))
    return min(LONGEST, max(1, round(tokens)))
