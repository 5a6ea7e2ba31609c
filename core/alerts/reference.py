"""The fixed reference commit: since it never changes, a step in its results is the machine's."""

from dataclasses import dataclass

import numpy as np

from core.alerts.line import Line
from core.alerts.table import column_medians
from core.statistics.detection import detect
from core.statistics.scale import GATING, scale_of

EVERY_POINTS = 50
EVERY_S = 7 * 86400


@dataclass(frozen=True)
class MachineShift:
    """After `after_s` and no later than `by_s`, a runner became `ratio` times as slow."""

    runner: str
    after_s: float
    by_s: float
    ratio: float


def reference_due(points_since: int, seconds_since: float) -> bool:
    """For one runner, counted from its last result for the reference commit. An idle line needs none."""
    return points_since >= EVERY_POINTS or (points_since > 0 and seconds_since >= EVERY_S)


def machine_shifts(reference: Line) -> list[MachineShift]:
    """The steps, in measuring order, of each runner's results for one reference commit."""
    scale = scale_of(reference.keys)
    timed = np.array([metric in GATING for _, metric in reference.keys], dtype=bool) & ~scale.shares
    shifts = []
    for runner in np.unique(reference.runners).tolist() if timed.any() else []:
        rows = np.flatnonzero(reference.runners == runner)
        rows = rows[np.argsort(reference.times_s[rows])]
        levels = scale.levels(reference.values[rows])[:, timed]
        slowness = np.exp(column_medians((levels - column_medians(levels)).T))
        times_s = reference.times_s[rows].tolist()
        shifts += [
            MachineShift(
                runner, times_s[change.index - 1], times_s[change.index], change.after / change.before
            )
            for change in detect(slowness)
        ]
    return shifts
