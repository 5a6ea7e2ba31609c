"""Comparing the medians of arms that took turns at the same slices of a load.

Model. The machine multiplies a slice's latencies by a factor that changes with time, and that the arms' turns
at one slice nearly share. Every slice is the same work. Otherwise a change to just the middling requests
would move the median, and leave most of the ratios as they were.

Method. Where that factor has two levels, as on a core that is shared, a run's median jumps from one to the
other with a few requests, and the ratio of two medians is far noisier than that of two means. So the ratio is
taken in each slice, where the factor cancels, and the median of those ratios is the change of the median.
"""

from collections.abc import Mapping, Sequence
from math import exp, log
from statistics import fmean, median

from core.statistics.allocation import FEWEST_PAIRS

Medians = Sequence[Mapping[str, float]]
"""Of each of one arm's slices, by metric."""


def median_ratios(own: Medians, arms: Sequence[Medians]) -> dict[str, float]:
    """How one of the arms usually stood to the geometric mean of them all.

    A metric has none unless every arm has it in most slices, since the rest would then not speak for the run.
    """
    if any(len(arm) != len(own) for arm in arms):
        return {}
    ratios: dict[str, list[float]] = {}
    for mine, *everyone in zip(own, *arms, strict=True):
        for name, value in mine.items():
            if all(each.get(name, 0) > 0 for each in everyone):
                ratios.setdefault(name, []).append(log(value) - fmean(log(each[name]) for each in everyone))
    fewest = max(FEWEST_PAIRS, len(own) // 2 + 1)
    return {name: exp(median(found)) for name, found in ratios.items() if len(found) >= fewest}
