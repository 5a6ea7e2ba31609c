"""Two arms measured in paired rounds: ratios, intervals, the verdict, and whether to measure on."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from math import ceil, inf, isfinite, log, log1p, sqrt

import numpy as np
from scipy.special import stdtrit

from core.statistics.scale import DEFAULT_TOLERANCE, GATING, Floats, Key, Ratio, cases_of, scale_of

MIN_ROUNDS = 4
MAX_ROUNDS = 20
ERROR_RATE = 0.05
"""Of one interval over all looks, and of a wrong `slower` or `faster` over all looks and keys."""
TRIM_FROM = 6
"""With fewer rounds, trimming would leave too few to judge the noise by."""


class Verdict(StrEnum):
    SLOWER = "slower"
    FASTER = "faster"
    MIXED = "mixed"
    SAME = "same"
    INCONCLUSIVE = "inconclusive"
    INCOMPARABLE = "incomparable"


@dataclass(frozen=True)
class Difference:
    """One key in both arms. `slower` stands for worse, whatever the metric."""

    key: Key
    before: float
    after: float
    ratio: Ratio
    rounds: int
    gating: bool
    verdict: Verdict
    unit: str = ""
    """Needed only for a metric that the table lacks."""


@dataclass(frozen=True)
class Comparison:
    verdict: Verdict
    differences: tuple[Difference, ...]
    rounds: int
    measure_on: bool


def compare(
    base: Sequence[Mapping[Key, float]],
    head: Sequence[Mapping[Key, float]],
    tolerance: float = DEFAULT_TOLERANCE,
    gating: Collection[str] = GATING,
    *,
    once: bool = False,
) -> Comparison:
    """`base[i]` and `head[i]` come from round `i`; a key that either lacks is left out of that round.

    It may be called after every round. With one round, an interval is as wide as it can be.
    With `once` the rounds were fixed in advance, so this one look has the whole error rate.
    """
    pairs = _pairs(base, head)
    rounds = min(len(base), len(head))
    deciding = [key for key in pairs if key[1] in gating]
    varying = sum(bool(np.ptp(pairs[key]) > 0) for key in deciding)
    # Where each launch lands in one of two humps, a case shows a perfect change in 2 of 4**n runs.
    fewest = max(MIN_ROUNDS, ceil(log(4 * max(1, len(cases_of(deciding))) / ERROR_RATE, 4)))
    differences = tuple(
        _difference(key, values, tolerance, key[1] in gating, max(1, varying), fewest, once)
        for key, values in pairs.items()
    )
    verdict = overall([difference.verdict for difference in differences if difference.gating])
    if not deciding and rounds >= MIN_ROUNDS:
        return Comparison(Verdict.INCOMPARABLE, differences, rounds, measure_on=False)
    unsettled = verdict is Verdict.INCONCLUSIVE or any(_may_turn_mixed(each, verdict) for each in differences)
    return Comparison(verdict, differences, rounds, measure_on=unsettled and rounds < MAX_ROUNDS)


def _pairs(base: Sequence[Mapping[Key, float]], head: Sequence[Mapping[Key, float]]) -> dict[Key, Floats]:
    pairs: dict[Key, list[tuple[float, float]]] = {}
    for before, after in zip(base, head, strict=False):
        for key, value in before.items():
            if isfinite(value) and isfinite(after.get(key, inf)):
                pairs.setdefault(key, []).append((value, after[key]))
    return {key: np.array(values, dtype=float) for key, values in pairs.items()}


def _difference(
    key: Key, values: Floats, tolerance: float, gating: bool, keys: int, fewest: int, once: bool
) -> Difference:
    scale, matters = scale_of((key,), tolerance), log1p(tolerance)
    levels = scale.levels(values)
    changes = levels[:, 1] - levels[:, 0]
    error_rate = ERROR_RATE * (1 if once else _share_of_look(len(changes)))
    change, margin = _interval(changes, error_rate)
    strict_change, strict_margin = _interval(changes, error_rate / keys)
    verdict = Verdict.INCONCLUSIVE
    if len(changes) >= MIN_ROUNDS and abs(change) + margin < matters:
        verdict = Verdict.SAME
    elif len(changes) >= fewest and abs(strict_change) > strict_margin and abs(change) >= matters:
        verdict = Verdict.SLOWER if change > 0 else Verdict.FASTER
    before = float(np.median(levels[:, 0]))
    return Difference(
        key=key,
        before=scale.value(0, before),
        after=scale.value(0, before + change),
        ratio=scale.ratio(0, change, margin),
        rounds=len(changes),
        gating=gating,
        verdict=verdict,
    )


def _share_of_look(rounds: int) -> float:
    """How the error rate is spent over the looks. Early ones get more, so clear changes end early."""
    if rounds < MIN_ROUNDS:
        return 1.0  # Nothing is decided yet: a plain interval, for whoever stops here.
    return 1 / rounds / sum(1 / look for look in range(MIN_ROUNDS, max(rounds, MAX_ROUNDS) + 1))


def _interval(changes: Floats, error_rate: float) -> tuple[float, float]:
    """The centre and half-width of the narrower of a plain and a trimmed t interval."""
    if len(changes) < TRIM_FROM:
        return _trimmed_interval(changes, 0, error_rate)
    intervals = [_trimmed_interval(changes, cut, error_rate / 2) for cut in (0, len(changes) // 5)]
    return min(intervals, key=lambda interval: interval[1])


def _trimmed_interval(changes: Floats, cut: int, error_rate: float) -> tuple[float, float]:
    """Yuen's interval for the mean without the `cut` lowest and `cut` highest."""
    kept = np.sort(changes)[cut : len(changes) - cut]
    if len(kept) < 2:
        return float(kept[0]), inf
    winsorised = np.clip(changes, kept[0], kept[-1])
    error = sqrt(float(winsorised.var()) * len(changes) / (len(kept) * (len(kept) - 1)))
    return float(kept.mean()), error * float(stdtrit(len(kept) - 1, 1 - error_rate / 2))


def overall(verdicts: Sequence[Verdict]) -> Verdict:
    moved = set(verdicts) & {Verdict.SLOWER, Verdict.FASTER}
    if moved:
        return moved.pop() if len(moved) == 1 else Verdict.MIXED
    return Verdict.SAME if set(verdicts) == {Verdict.SAME} else Verdict.INCONCLUSIVE


def _may_turn_mixed(difference: Difference, verdict: Verdict) -> bool:
    """An undecided key that leans clearly against the verdict is worth more rounds."""
    if not difference.gating or difference.verdict is not Verdict.INCONCLUSIVE or verdict is Verdict.MIXED:
        return False
    ratio = difference.ratio
    worse = (ratio.estimate - 1) * scale_of((difference.key,)).signs[0] > 0
    clear = abs(log(ratio.estimate)) > log(ratio.high / ratio.low) / 4
    return bool(clear and worse == (verdict is Verdict.FASTER))
