"""A series as a history file holds it, with no project or testbed behind it."""

import math
from dataclasses import dataclass, field

from core.metrics import Metric, describe


@dataclass(frozen=True)
class Point:
    """As the file writes it."""

    series: str
    commit: str
    value: float
    unit: str


@dataclass
class History:
    name: str
    unit: str = ""
    commits: list[str] = field(default_factory=list)
    """Empty strings where the file names none."""
    values: list[float] = field(default_factory=list)
    """Oldest first. NaN is a gap."""

    @property
    def measured(self) -> int:
        return sum(map(math.isfinite, self.values))

    @property
    def metric(self) -> Metric:
        """Only a stated unit says which direction is good."""
        return describe("", self.unit)
