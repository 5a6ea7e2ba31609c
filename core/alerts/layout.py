"""How a line's gating series hang together, and the split of their levels into own and shared."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from math import log

import numpy as np
from numpy.typing import NDArray

from core.alerts.model import Finding
from core.alerts.table import column_medians
from core.metrics import describe
from core.statistics.scale import Floats, Key

SHARED_FROM = 6
"""With this many cases, what most of them do together is told apart from what each does alone."""

Columns = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Layout:
    """The view has a column for each gating key, then one for each metric that many cases share."""

    gating: Columns
    """The gating keys' columns in the line."""
    keys: tuple[Key, ...]
    columns: dict[Key, int]
    cases: dict[str | None, Columns]
    """Columns of the view by case, with the shared ones under None."""
    families: list[tuple[str | None, Columns]]
    """Columns that tend to move together: a case's timings, or one of its other metrics."""
    shared: list[Columns]

    def view(self, levels: Floats, positions: NDArray[np.int64], findings: Iterable[Finding]) -> Floats:
        """Each series less the median of its metric over the cases, and after them those medians."""
        if not self.shared:
            return levels - column_medians(levels)
        # Known steps would drag the medians along, and so show faintly in every other case.
        steps = np.zeros((len(levels) + 1, len(self.keys)))
        for finding in findings:
            row = steps[np.searchsorted(positions, finding.head)]
            for shift in finding.shifts:
                if shift.key in self.columns:
                    row[self.columns[shift.key]] = abs(log(shift.ratio.estimate)) * (1 if shift.worse else -1)
        known = np.cumsum(steps[:-1], axis=0) if steps.any() else 0
        rest = levels - known
        rest -= column_medians(rest)
        view = np.empty((len(levels), len(self.keys) + len(self.shared)))
        view[:, : len(self.keys)] = rest + known
        for place, columns in enumerate(self.shared, start=len(self.keys)):
            block = rest[:, columns]
            enough = np.isfinite(block).sum(axis=1) > SHARED_FROM / 2
            medians = column_medians(block.T)
            view[:, place] = np.where(enough, medians, np.nan)
            view[:, columns] -= np.where(enough, medians, 0)[:, None]
        return view


@lru_cache(maxsize=64)
def layout_of(all_keys: tuple[Key, ...], gating: frozenset[str]) -> Layout:
    chosen = [column for column, (_, metric) in enumerate(all_keys) if metric in gating]
    keys = tuple(all_keys[column] for column in chosen)
    metrics: dict[str, list[int]] = {}
    for column, (_, metric) in enumerate(keys):
        metrics.setdefault(metric, []).append(column)
    shared = {metric: columns for metric, columns in metrics.items() if len(columns) >= SHARED_FROM}
    cases: dict[str | None, list[int]] = {}
    families: dict[tuple[str | None, str], list[int]] = {}
    viewed: list[tuple[str | None, str]] = [*keys, *((None, metric) for metric in shared)]
    for column, (case, metric) in enumerate(viewed):
        unit = describe(metric).unit
        cases.setdefault(case, []).append(column)
        families.setdefault((case, "timing" if unit.split("/")[-1] == "s" else metric), []).append(column)
    return Layout(
        gating=np.array(chosen, dtype=np.intp),
        keys=keys,
        columns={key: column for column, key in enumerate(keys)},
        cases={case: np.array(columns) for case, columns in cases.items()},
        families=[(case, np.array(columns)) for (case, _), columns in families.items()],
        shared=[np.array(columns) for columns in shared.values()],
    )
