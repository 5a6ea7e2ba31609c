"""From a line's history to the suspicions that are new."""

from collections.abc import Sequence
from math import expm1, log, log1p, sqrt

import numpy as np

from core.alerts.grouping import Lead, Table, follow, group
from core.alerts.identity import Claim, claims_of
from core.alerts.layout import SHARED_FROM, layout_of
from core.alerts.line import WINDOW, Line
from core.alerts.machines import aligned
from core.alerts.model import Known, Policy, Suspicion
from core.alerts.reference import MachineShift
from core.alerts.screening import Bar, margins
from core.alerts.sighting import Sighting, sightings
from core.alerts.table import column_noise
from core.statistics.detection import MIN_HISTORY
from core.statistics.scale import Floats, scale_of

SETTLED_POINTS = 30
"""Until a line has this many points, its backfill finds steps more cheaply than a bisection would."""
EAGERNESS = 4.0
"""Multiplies the odds of a step: a false suspicion costs a few launches, a missed one far more."""
UNCONFIRMABLE_Z = 2.0
"""Added to the bar where nothing can be measured again, so that a suspicion is itself the alert."""
PATIENCE_Z = 0.3
"""Added to the bar in a line that keeps growing: more points will settle it for free. Thrice for a gain."""
STALE_POINTS = 20


def suspect(
    line: Line,
    known: Sequence[Known],
    policy: Policy = Policy(),  # noqa: B008
    confirmable: bool = True,
    shifts: Sequence[MachineShift] = (),
    backfilling: bool = False,
) -> list[Suspicion]:
    """Oldest first. Call it again after each outcome: one change can hide a smaller one.

    `backfilling` says that older commits of this line still wait to be tracked.
    """
    layout = layout_of(line.keys, policy.gating)
    if len(line.positions) < (SETTLED_POINTS if backfilling else MIN_HISTORY) or not layout.keys:
        return []
    scale = scale_of(layout.keys, policy.tolerance)
    measured = scale.levels(line.values[:, layout.gating])
    table = Table(
        layout.keys, scale, line.runners, measured, aligned(line, measured, shifts), log1p(policy.tolerance)
    )
    cases = len(layout.cases.keys() - {None})
    claims = [claim for claim in claims_of(known, cases) if claim.head > line.positions[0]]
    findings = [finding for each in known if each.outcome for finding in each.outcome.findings]
    view = layout.view(table.levels, line.positions, findings)
    noise = column_noise(view)
    bar = _bar(table.matters, cases, len(view), confirmable)
    located = [(claim, layout.cases[claim.case]) for claim in claims if claim.case in layout.cases]
    excess = margins(view, noise, line.positions, located, bar)
    excess[np.isfinite(view).sum(axis=0) < MIN_HISTORY] = -np.inf
    leads: list[Lead] = []
    for case, columns in layout.families:
        best = columns[excess[columns].argmax()]
        if excess[best] > (0 if len(view) > SETTLED_POINTS else -1.5):
            own = [claim for claim in claims if claim.case == case]
            rates = _expected_changes(line, claims, cases)
            for sighting in sightings(view[:, best], noise[best], line.positions, own, rates, bar):
                if not _machine_explains(sighting, line, shifts, table.matters):
                    leads += follow(sighting, case, table)
    return group(leads, table)


def _bar(matters: float, cases: int, points: int, confirmable: bool) -> Bar:
    """About the largest score that noise alone gives in a history of this size, as it is yet known."""
    freedom = cases * (points - 2)
    z = sqrt(freedom * expm1(2 * log(cases * points) / freedom)) + (0 if confirmable else UNCONFIRMABLE_Z)
    stale_points = STALE_POINTS if points >= WINDOW else 0
    if points <= SETTLED_POINTS and cases < SHARED_FROM:
        return Bar(matters, z, z, stale_points)
    return Bar(matters, z + PATIENCE_Z, z + 3 * PATIENCE_Z, stale_points)


def _expected_changes(line: Line, claims: Sequence[Claim], cases: int) -> Floats:
    """Up to each point, at the rate of the culprits so far. Another case's culprit is a likely one."""
    culprits = sorted({claim.head for claim in claims if claim.kind == "culprit"})
    rate = EAGERNESS * (1 + len(culprits)) / (line.positions[-1] - line.positions[0] + 10) / cases
    return np.asarray(rate * line.positions + 0.1 * np.searchsorted(culprits, line.positions, side="right"))


def _machine_explains(sighting: Sighting, line: Line, shifts: Sequence[MachineShift], matters: float) -> bool:
    """The reference commit moved as much, on the same runner, between the two sides' measurements."""
    before, after = sighting.before[-1], sighting.after[0]
    earlier, later = sorted((line.times_s[before], line.times_s[after]))
    size = sighting.size if line.times_s[after] >= line.times_s[before] else -sighting.size
    return any(
        shift.runner == line.runners[after]
        and earlier < shift.by_s
        and later > shift.after_s
        and abs(log(shift.ratio) - size) < min(matters, abs(size) / 3)
        for shift in shifts
    )
