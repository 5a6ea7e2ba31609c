"""A series as files hold it, with no project or testbed behind it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from core.metrics import Better, Metric, direction


@dataclass
class History:
    name: str
    unit: str = ""
    commits: list[str] = field(default_factory=list)
    """Empty strings where the file names none."""
    values: list[float] = field(default_factory=list)
    """Oldest first. NaN is a gap."""
    better: Better | None = None
    """By default, the unit decides."""

    @property
    def measured(self) -> int:
        return sum(map(math.isfinite, self.values))

    @property
    def metric(self) -> Metric:
        return Metric(self.name, self.name, self.unit, self.better or direction("", self.unit))


def runs_backwards(places: Sequence[float]) -> bool:
    """Whether times or build numbers fall at nearly every step. A commit may be dated before its parent."""
    falls = [later < earlier for earlier, later in pairwise(places) if later != earlier]
    return len(falls) >= 2 and sum(falls) >= 0.8 * len(falls)
