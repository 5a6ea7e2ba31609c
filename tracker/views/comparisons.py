"""Two commits side by side: from interleaved rounds where there are any, else from their points."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import exp, inf, log, log1p, sqrt
from statistics import fmean

import numpy as np
from scipy.special import stdtrit
from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from core.alerts.line import WINDOW
from core.alerts.model import Policy
from core.metrics import describe
from core.statistics.comparison import ERROR_RATE, Comparison, Difference, Verdict, compare
from core.statistics.noise import FEWEST_POINTS, sigma_of
from core.statistics.scale import Floats, Key, scale_for
from db.models import Arm, Experiment, Job
from tracker.alerts.evidence import UNFINISHED, evidence_of
from tracker.views.outline import recent_outline
from tracker.views.projects import LineKey
from tracker.views.values import Listed, Values, series_of, values_of

Round = Mapping[Key, float]


@dataclass(frozen=True)
class Side:
    line: LineKey
    commit_id: int


@dataclass(frozen=True)
class Pairing:
    differences: list[Difference]
    """Those with no rounds come from the two commits' points."""
    interleaved: Comparison | None
    pending_job: int | None
    latest_job: int | None


def pair(session: Session, base: Side, head: Side, policy: Policy, *, gating_only: bool) -> Pairing:
    jobs = joint_jobs(session, base, head)
    rounds = paired_rounds(session, jobs, base.commit_id, head.commit_id)
    interleaved = compare(*rounds, policy.tolerance, policy.gating) if rounds[0] else None
    found = {each.key: each for each in from_points(session, base, head, policy, gating_only=gating_only)}
    found |= {each.key: each for each in (interleaved.differences if interleaved else ())}
    return Pairing(
        [each for each in found.values() if each.gating or not gating_only],
        interleaved,
        next((job.id for job in jobs if job.state in UNFINISHED), None),
        jobs[-1].id if jobs else None,
    )


def joint_jobs(session: Session, base: Side, head: Side) -> Sequence[Job]:
    if base.line.testbed != head.line.testbed or base.commit_id == head.commit_id:
        return []
    query = select(Job).join(Experiment).filter_by(testbed=base.line.testbed)
    for side in (base, head):
        query = query.where(
            exists().where(Arm.experiment_id == Experiment.id, Arm.commit_id == side.commit_id)
        )
    return session.scalars(query.where(Job.state != "cancelled").order_by(Job.id)).all()


def paired_rounds(
    session: Session, jobs: Iterable[Job], base_id: int, head_id: int
) -> tuple[list[Round], list[Round]]:
    rounds = [
        each
        for job in jobs
        for each in evidence_of(session, job, {base_id: 0, head_id: 1}).rounds
        if len(each) == 2
    ]
    return [each[0] for each in rounds], [each[1] for each in rounds]


def from_points(
    session: Session, base: Side, head: Side, policy: Policy, *, gating_only: bool
) -> list[Difference]:
    """The intervals come from each series' recent noise, and so leave out any shift of the machine."""

    def read(side: Side) -> dict[Key, tuple[Listed, Values]]:
        listed = [
            each for each in series_of(session, side.line) if policy.gates(each.metric) or not gating_only
        ]
        ids = np.array([side.commit_id, *recent_outline(session, side.line, WINDOW).commit_ids])
        return {both[0].key: both for both in zip(listed, values_of(session, listed, ids), strict=True)}

    old, new = read(base), read(head)
    return [
        estimate(series, values, new[key][1], policy)
        for key, (series, values) in old.items()
        if key in new and values.launches[0] and new[key][1].launches[0]
    ]


def estimate(series: Listed, old: Values, new: Values, policy: Policy) -> Difference:
    """In each of `old` and `new`, the commit comes first and its line's recent history follows."""
    scale, matters = scale_for([series.metric], policy.tolerance), log1p(policy.tolerance)
    before, after = (scale.levels(each.median[:, None])[:, 0] for each in (old, new))
    change = float(after[0] - before[0])
    margin = sqrt(reach(before[1:]) ** 2 + reach(after[1:]) ** 2)
    verdict = Verdict.INCONCLUSIVE
    if abs(change) + margin < matters:
        verdict = Verdict.SAME
    elif abs(change) > max(margin, matters):
        verdict = Verdict.SLOWER if change > 0 else Verdict.FASTER
    values = float(old.median[0]), float(new.median[0])
    ratio, gates = scale.ratio(0, change, margin), policy.gates(series.metric)
    return Difference(series.key, *values, ratio, 0, gates, verdict, series.metric.unit)


def reach(levels: Floats) -> float:
    """How far from its true level one point may lie."""
    known = levels[np.isfinite(levels)]
    if len(known) < FEWEST_POINTS:
        return inf
    return sigma_of(known) * float(stdtrit(len(known) - 1, 1 - ERROR_RATE / 2))


def speed_ratio(ratios: Iterable[tuple[str, float]]) -> float | None:
    """The geometric mean of times and rates, by metric name, each turned so that above 1 is faster."""
    logs = [
        log(ratio) if describe(name).better == "higher" else -log(ratio)
        for name, ratio in ratios
        if ratio > 0 and describe(name).gating and describe(name).unit.rpartition("/")[2] == "s"
    ]
    return exp(fmean(logs)) if logs else None
