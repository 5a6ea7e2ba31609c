"""From a line's history to the suspicions that are new."""

from collections.abc import Sequence
from math import expm1, log, log1p, sqrt

import numpy as np

from core.alerts.grouping import Lead, Table, follow, group
from core.alerts.identity import Claim, claims_of
from core.alerts.layout import SHARED_FROM, Columns, Layout, layout_of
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
BACKFILL_Z = 8.0
"""Added to the bar until a backfill has that many points: it narrows steps down for free."""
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
    if len(line.positions) < MIN_HISTORY or not layout.keys:
        return []
    table = _table(line, layout, known, policy, shifts)
    cases = len(layout.cases.keys() - {None})
    claims = list(claims_of(known, cases, line.positions))
    view = table.view
    noise = column_noise(view)
    bar = _bar(table.matters, cases, line, confirmable, backfilling)
    excess = margins(view, noise, line.positions, _unsized(claims, layout), bar)
    excess[np.isfinite(view).sum(axis=0) < MIN_HISTORY] = -np.inf
    leads: list[Lead] = []
    for case, columns in layout.families:
        best = columns[excess[columns].argmax()]
        if excess[best] > (0 if len(view) > SETTLED_POINTS else -1.5):
            own = [claim.seen_in(layout.metrics[best]) for claim in claims if claim.case == case]
            rates = _expected_changes(line, claims, cases)
            for sighting in sightings(view[:, best], noise[best], line.positions, own, rates, bar):
                alone = case is not None and layout.shared.size > 0
                if confirmable or alone or not _machine_explains(sighting, line, shifts, table.matters):
                    leads += follow(sighting, case, table)
    return group(leads, table)


def _table(
    line: Line, layout: Layout, known: Sequence[Known], policy: Policy, shifts: Sequence[MachineShift]
) -> Table:
    """Culprits' steps are taken out by their measured size, so that a small step beside one still shows."""
    scale = scale_of(layout.keys, policy.tolerance)
    steps: dict[tuple[int, int], Floats] = {}
    for finding in (finding for each in known if each.outcome for finding in each.outcome.findings):
        if finding.located and line.positions[0] < finding.head <= line.positions[-1]:
            step, span = layout.step_of(finding, scale), (finding.base, finding.head)
            steps[span] = np.where(step != 0, step, steps.get(span, 0))
    # Single precision is a thousand times finer than the least noise, and makes a scan much quicker.
    measured = scale.levels(line.values.take(layout.gating, axis=1).astype(np.float32))
    for (_, head), step in steps.items():
        measured[np.searchsorted(line.positions, head) :] -= step.astype(np.float32)
    levels = aligned(line, measured, shifts)
    return Table(
        layout.keys,
        scale,
        line.runners,
        measured,
        levels,
        layout.view(levels),
        steps,
        log1p(policy.tolerance),
    )


def _unsized(claims: Sequence[Claim], layout: Layout) -> list[tuple[Claim, Columns]]:
    """Each claim with the columns in which its step, if any, is still there."""
    pairs = []
    for claim in claims:
        columns = layout.cases[claim.case].tolist() if claim.case in layout.cases else []
        if claim.kind == "culprit":
            columns = [column for column in columns if layout.metrics[column] not in claim.measured]
        if columns:
            pairs.append((claim, np.array(columns)))
    return pairs


def _bar(matters: float, cases: int, line: Line, confirmable: bool, backfilling: bool) -> Bar:
    """About the largest score that noise alone gives in a history of this size, as it is yet known.

    Where a point stands for several commits, a step is that much likelier, and the bar is lower.
    """
    points = len(line.positions)
    commits_a_point = min(max(1, (line.positions[-1] - line.positions[0]) / points), 20) if confirmable else 1
    freedom = cases * (points - 2)
    z = sqrt(freedom * expm1(2 * log(max(20, cases * points / commits_a_point**0.75)) / freedom))
    z += 0 if confirmable else UNCONFIRMABLE_Z
    z += BACKFILL_Z if backfilling and points < SETTLED_POINTS else 0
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
