"""An investigation's evidence as paired rounds, and the table of what moved between two commits."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import log1p, nan

import numpy as np
from scipy.special import stdtrit

from core.alerts.belief import Pairs
from core.alerts.identity import largest_first
from core.alerts.model import Clue, Evidence, Policy, Shift
from core.metrics import describe
from core.statistics.noise import median
from core.statistics.scale import Floats, Key, scale_of

BORROWED_ROUNDS = 6
"""How many rounds the history's noise counts for, in the interval of a series that was followed."""


@dataclass(frozen=True)
class Round:
    older: int
    newer: int
    before: Mapping[Key, float]
    after: Mapping[Key, float]
    runner: str


def rounds_of(evidence: Iterable[Evidence]) -> list[Round]:
    """A round that lost one of its two launches is left out."""
    return [
        Round(min(launched), max(launched), launched[min(launched)], launched[max(launched)], step.runner)
        for step in evidence
        for launched in step.rounds
        if len(launched) >= 2
    ]


def signal(clue: Clue, rounds: Sequence[Round], policy: Policy) -> Floats:
    """The clue's level in each round, for the older commit and the newer: NaN where not measured."""
    keys = tuple((clue.case, metric) for metric in clue.metrics)
    return np.asarray(_levels(keys, rounds, policy).mean(axis=2))


def pairs_of(clue: Clue, rounds: Sequence[Round], policy: Policy) -> Pairs:
    changes = np.diff(signal(clue, rounds, policy), axis=1)[:, 0] * np.sign(clue.size)
    measured = np.isfinite(changes)
    commits = np.array([(each.older, each.newer) for each in rounds], dtype=np.int64).reshape(-1, 2)[measured]
    return Pairs(commits[:, 0], commits[:, 1], changes[measured])


def moved(
    rounds: Sequence[Round], clues: Sequence[Clue], hints: Sequence[Shift], policy: Policy
) -> tuple[Shift, ...]:
    """The series that differ in these rounds: those of the proven `clues`, and others that clearly do.

    Less is asked of a series that the history, in `hints`, saw move the same way.
    """
    keys = tuple(dict.fromkeys(key for each in rounds for key in each.before))
    followed = {(clue.case, metric): clue for clue in clues for metric in clue.metrics}
    hinted = {(hint.key, hint.worse) for hint in hints}
    scale, levels = scale_of(keys, policy.tolerance), _levels(keys, rounds, policy)
    shifts = []
    for column, key in enumerate(keys):
        sides = levels[np.isfinite(levels[:, :, column]).all(axis=1), :, column]
        if len(sides) < 2 or describe(key[1]).better == "neither":
            continue
        change, error, freedom = _estimate(sides[:, 1] - sides[:, 0], followed.get(key))
        margin = error * float(stdtrit(freedom, 0.975))
        needed = margin if (key, change > 0) in hinted else error * stdtrit(freedom, 0.999)
        if abs(change) >= max(log1p(policy.tolerance), needed) or (key in followed and abs(change) > margin):
            before = median(sides[:, 0])
            values = scale.value(column, before), scale.value(column, before + change)
            shifts.append(Shift(key, *values, scale.ratio(column, change, margin), worse=change > 0))
    return largest_first(shifts)


def _levels(keys: tuple[Key, ...], rounds: Sequence[Round], policy: Policy) -> Floats:
    """By round, side and key."""
    values = [[[side.get(key, nan) for key in keys] for side in (each.before, each.after)] for each in rounds]
    return scale_of(keys, policy.tolerance).levels(
        np.array(values, dtype=float).reshape(len(rounds), 2, len(keys))
    )


def _estimate(changes: Floats, clue: Clue | None) -> tuple[float, float, int]:
    """The mean change, its standard error and that error's degrees of freedom."""
    borrowed, squares = 0, 0.0
    if clue:
        distances = np.abs(changes - median(changes))
        changes = changes[distances <= max(5 * clue.noise, 4 * median(distances))]
        borrowed = min(BORROWED_ROUNDS, clue.points // 2)
        squares = borrowed * 2 * clue.noise**2
    freedom = len(changes) - 1 + borrowed
    variance = (float(changes.var()) * len(changes) + squares) / freedom
    return float(changes.mean()), (variance / len(changes)) ** 0.5, freedom
