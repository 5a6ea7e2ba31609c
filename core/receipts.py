"""What a tracker answers to an import, and when it is asked for a verdict on an imported commit."""

from typing import Literal

from core.leases import Message
from core.statistics.comparison import Verdict

TOO_LITTLE_HISTORY = "too little history"


class Found(Message):
    """A regression that still stands."""

    id: int
    summary: str
    commit: str
    """The first with the change, by its short name."""


class Standing(Message):
    searched: int
    """How many series with new values gate, and have history enough."""
    found: int
    open: int
    newest: list[Found]


class Receipt(Message):
    project: str
    testbeds: list[str]
    commits: int
    series: int
    values: int
    new_values: int
    newest: str
    """The commit that a verdict is asked for."""
    warnings: list[str]
    regressions: Standing | None
    """Of these testbeds as a whole. None where the search is left to the tracker."""


class Change(Message):
    case: str
    metric: str
    unit: str
    base: float
    head: float
    ratio: float
    low: float
    high: float
    verdict: Verdict


class Judgement(Message):
    verdict: Verdict
    note: Literal["too little history", "no gating metric"] | None
    commit: str
    base: str | None
    """The newest commit of the history that it was held against."""
    ratios: list[Change]
    unjudged: int
    """How many of its gating series have too little history."""
