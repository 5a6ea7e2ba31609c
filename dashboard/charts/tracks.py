"""One line laid along the x axis, and the commits of it that the charts need."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from core.statistics.scale import Floats
from tracker.views.outline import Outline
from tracker.views.values import Values

LONGEST_SUBJECT = 120


@dataclass
class Track:
    label: str
    outline: Outline
    xs: Floats
    window: range
    values: dict[tuple[str, str], Values]
    rows: dict[int, int] = field(default_factory=dict)
    """For each commit in use, by its index in the outline, its row in the table that the page gets."""

    def row(self, index: int) -> int:
        return self.rows.setdefault(index, len(self.rows))

    @cached_property
    def failed(self) -> list[int]:
        return [index for index in self.outline.in_state("failed") if index in self.window]

    def table(self) -> dict[str, object]:
        """Call it last."""
        line, entries, xs = self.outline.line, self.outline.entries, self.xs.tolist()
        commits = [
            (xs[i], e.reference, e.tag, shortened(e.subject), e.author, e.time_s, e.cause)
            for i in self.rows
            for e in [entries[i]]
        ]
        return {"label": self.label, "project": line.project, "testbed": line.testbed, "commits": commits}


def shortened(subject: str) -> str:
    return subject if len(subject) <= LONGEST_SUBJECT else f"{subject[:LONGEST_SUBJECT]}…"


def places(outline: Outline, axis: str) -> Floats:
    """Dates are in milliseconds. One that runs backwards is held, so that commits keep their order."""
    if axis != "date":
        return np.array([entry.position for entry in outline.entries], dtype=float)
    times = np.array([1000 * (entry.time_s or 0) for entry in outline.entries])
    steps = np.arange(len(times))
    return np.maximum.accumulate(times - steps) + steps
