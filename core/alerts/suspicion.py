"""From a line's history to the suspicions that are new."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import log, log1p, sqrt

import numpy as np
from numpy.typing import NDArray

from core.alerts.grouping import Lead, follow, group
from core.alerts.identity import Claim, claims_of
from core.alerts.line import Line
from core.alerts.machines import aligned
from core.alerts.model import Known, Policy, Suspicion
from core.alerts.reference import MachineShift
from core.alerts.screening import unexplained
from core.alerts.sighting import Sighting, sightings
from core.alerts.table import column_medians
from core.statistics.detection import MIN_HISTORY
from core.statistics.scale import Floats, Key, scale_of

SHARED_FROM = 6
"""With this many cases, what most of them do together is told apart from what each does alone."""
SCREEN_FROM = 300
"""Of cases × points. A smaller history gets the close look in every case."""
EAGERNESS = 1.5
"""Added to the log odds of a step: a false suspicion costs a few launches, a missed one far more."""
CAUTION = -5.0
"""Added instead where nothing can be measured again, so that a suspicion is itself the alert."""

Columns = NDArray[np.intp]


def suspect(
    line: Line,
    known: Sequence[Known],
    policy: Policy = Policy(),  # noqa: B008
    confirmable: bool = True,
    shifts: Sequence[MachineShift] = (),
) -> list[Suspicion]:
    """Oldest first. Call it again after each outcome: one change can hide a smaller one."""
    layout = _layout(line.keys, policy.gating)
    if len(line.positions) < MIN_HISTORY or not layout.keys:
        return []
    levels = aligned(line, scale_of(layout.keys).levels(line.values[:, layout.gating]), shifts)
    claims = [claim for claim in claims_of(known, len(layout.cases)) if claim.head > line.positions[0]]
    matters = log1p(policy.tolerance)
    log_rate = _log_rate(line, claims, len(layout.cases)) + (EAGERNESS if confirmable else CAUTION)
    leads: list[Lead] = []
    for case, view in _worth_a_look(levels, line.positions, layout, claims):
        own_claims = [claim for claim in claims if claim.case == case]
        for sighting in sightings(view, line.positions, own_claims, log_rate, matters):
            if not _machine_explains(sighting, line, shifts, matters):
                leads += follow(sighting, case, layout.keys, levels, matters)
    return group(leads, layout.keys, levels, matters)


@dataclass(frozen=True, eq=False)
class _Layout:
    """The gating keys, and their columns among themselves by case and by widely shared metric."""

    gating: Columns
    keys: tuple[Key, ...]
    cases: dict[str, Columns]
    shared: list[Columns]


@lru_cache(maxsize=64)
def _layout(all_keys: tuple[Key, ...], gating: frozenset[str]) -> _Layout:
    chosen = [column for column, (_, metric) in enumerate(all_keys) if metric in gating]
    keys = tuple(all_keys[column] for column in chosen)
    cases: dict[str, list[int]] = {}
    metrics: dict[str, list[int]] = {}
    for column, (case, metric) in enumerate(keys):
        cases.setdefault(case, []).append(column)
        metrics.setdefault(metric, []).append(column)
    return _Layout(
        gating=np.array(chosen, dtype=np.intp),
        keys=keys,
        cases={case: np.array(columns) for case, columns in cases.items()},
        shared=[np.array(columns) for columns in metrics.values() if len(columns) >= SHARED_FROM],
    )


def _log_rate(line: Line, claims: Sequence[Claim], cases: int) -> float:
    """How often a commit changes a case, learned from the culprits found so far."""
    culprits = len({claim.head for claim in claims if claim.kind == "culprit"})
    return log((1 + culprits) / (line.positions[-1] - line.positions[0] + 10) / cases)


def _worth_a_look(
    levels: Floats, positions: NDArray[np.int64], layout: _Layout, claims: Sequence[Claim]
) -> Iterator[tuple[str | None, Floats]]:
    """For each case, and for what all share (None), the series with the clearest unexplained step."""
    views = _own_and_shared(levels, layout.shared)
    columns: dict[str | None, Columns] = {case: own for case, own in layout.cases.items()}  # noqa: C416
    if layout.shared:
        columns[None] = np.arange(levels.shape[1], views.shape[1])
    scores = unexplained(
        views, positions, [(each, columns[each.case]) for each in claims if each.case in columns]
    )
    scores[np.isfinite(views).sum(axis=0) < MIN_HISTORY] = 0
    chances_to_err = len(columns) * len(positions)
    bar = sqrt(2 * log(chances_to_err)) if chances_to_err > SCREEN_FROM else 1.0
    for case, among in columns.items():
        best = among[scores[among].argmax()]
        if scores[best] > bar:
            yield case, views[:, best]


def _own_and_shared(levels: Floats, shared: Sequence[Columns]) -> Floats:
    """Each series less the median of its metric over the cases, and after them those medians."""
    views = np.empty((len(levels), levels.shape[1] + len(shared)))
    views[:, : levels.shape[1]] = levels - column_medians(levels)
    for place, columns in enumerate(shared, start=levels.shape[1]):
        block = views[:, columns]
        enough = np.isfinite(block).sum(axis=1) > SHARED_FROM / 2
        views[:, place] = np.where(enough, column_medians(block.T), np.nan)
        views[:, columns] = block - np.where(enough, views[:, place], 0)[:, None]
    return views


def _machine_explains(sighting: Sighting, line: Line, shifts: Sequence[MachineShift], matters: float) -> bool:
    """The reference commit moved as much, on the same runner, between the two sides' measurements."""
    before, after = sighting.before[-1], sighting.after[0]
    earlier, later = sorted((line.times_s[before], line.times_s[after]))
    size = sighting.size if line.times_s[after] >= line.times_s[before] else -sighting.size
    return any(
        shift.runner == line.runners[after]
        and earlier < shift.by_s
        and later > shift.after_s
        and abs(log(shift.ratio) - size) < matters
        for shift in shifts
    )
