"""A close look at one series: its steps and its creep, less what is known already."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from core.alerts.identity import Claim
from core.alerts.screening import Bar
from core.statistics.likelihood import normal_fits
from core.statistics.noise import noise_of
from core.statistics.scale import Floats
from core.statistics.segmentation import Cut, Segmenter, last_point_steps

LEFT_OUT = 0.002
"""The chance, on each side, that a step lies outside the range given for it."""
CREEP_CAUTION = 1.3
"""Any stretch may be tried for a creep, so it must show more clearly than a step."""

Rows = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Sighting:
    """A new change between two sets of a line's rows, and where among `positions` it may lie."""

    before: Rows
    after: Rows
    size: float
    positions: NDArray[np.int64]
    chances: Floats
    creep: bool = False


def sightings(
    levels: Floats,
    sigma: float,
    positions: NDArray[np.int64],
    claims: Sequence[Claim],
    rates: Floats,
    bar: Bar,
) -> Iterator[Sighting]:
    """`rates[i]`: how many changes are expected up to row `i`, from whose rises come the prior odds."""
    rows = np.flatnonzero(np.isfinite(levels))
    levels, positions = levels[rows].astype(float), positions[rows]
    cuts, fixed = _cuts(levels, sigma, positions, claims, np.diff(rates[rows]))
    barriers = {
        *fixed,
        *(int(np.searchsorted(positions, each.head)) for each in claims if each.kind == "sized"),
    }
    small = []
    for cut in cuts:
        before, after = levels[cut.start : cut.index], levels[cut.index : cut.stop]
        size = centre(after) - centre(before)
        claim = _claim_on(cut, size, positions, claims)
        if claim and claim.kind != "noise":
            barriers.add(cut.index)
        elif claim or not bar.cleared_by(
            size, sigma * (1 / len(before) + 1 / len(after)) ** 0.5, rows[cut.index]
        ):
            small.append(cut.index)
        else:
            barriers.add(cut.index)
            yield _step(cut, size, rows, positions)
    # A creep is reported once: the next one counts from where it ended.
    since = max((claim.head for claim in claims if claim.kind == "creep"), default=positions[0])
    for start, stop in pairwise(sorted({0, len(levels), *barriers})):
        start = max(start, int(np.searchsorted(positions, since)))
        inside = slice(start, stop)
        if any(start < index < stop for index in small):
            yield from _creep(levels[inside], rows[inside], positions[inside], sigma, bar)


def centre(levels: Floats) -> float:
    """The mean of all but the outermost fifth on each side."""
    cut = (len(levels) + 2) // 5
    return float(np.sort(levels)[cut : len(levels) - cut].mean())


def _cuts(
    levels: Floats, sigma: float, positions: NDArray[np.int64], claims: Sequence[Claim], rates: Floats
) -> tuple[list[Cut], frozenset[int]]:
    widths = np.diff(positions)
    log_priors = np.where(widths > 0, np.log(np.clip(rates, 1e-12, 1)), -1e6)
    fixed: set[int] = set()
    for claim in claims:
        gaps = np.flatnonzero(_within(claim, positions) & (widths > 0))
        if claim.kind == "culprit" or (claim.kind == "step" and len(gaps) == 1):
            fixed.update((gaps + 1).tolist())
        elif claim.kind == "step" and len(gaps):
            log_priors[gaps] = np.maximum(log_priors[gaps], -np.log(len(gaps)))
    noise = noise_of(levels, sigma)
    cuts = Segmenter(normal_fits(levels, noise), log_priors).cuts(frozenset(fixed))
    start, end = max([0, *fixed, *(cut.index for cut in cuts)]), len(levels)
    if widths[-1] > 0 and last_point_steps(levels[start:], noise):
        chances = np.zeros(end - start - 1)
        chances[-1] = 1
        cuts.append(Cut(start, end - 1, end, 0.0, chances))
    return [cut for cut in cuts if widths[cut.index - 1] > 0], frozenset(fixed)


def _within(claim: Claim, positions: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Which gaps between neighbouring points overlap the claim's range."""
    return (positions[1:] > claim.base) & (positions[:-1] < claim.head)


def _claim_on(cut: Cut, size: float, positions: NDArray[np.int64], claims: Sequence[Claim]) -> Claim | None:
    """The claim in whose range the step most likely lies. A real step's claim outranks a dismissed one."""
    for claim in sorted(claims, key=lambda claim: claim.kind == "noise"):
        if claim.kind == "sized":
            if (claim.base, claim.head) == (positions[cut.index - 1], positions[cut.index]):
                return claim
        elif claim.kind != "culprit" and claim.worse == (size > 0):
            gaps = _within(claim, positions[cut.start : cut.stop])
            if gaps[cut.index - cut.start - 1] or cut.chances[gaps].sum() > 0.5:
                return claim
    return None


def _step(cut: Cut, size: float, rows: Rows, positions: NDArray[np.int64]) -> Sighting:
    first, last = np.searchsorted(np.cumsum(cut.chances), [LEFT_OUT, 1 - LEFT_OUT]).tolist()
    return Sighting(
        before=rows[cut.start : cut.index],
        after=rows[cut.index : cut.stop],
        size=size,
        positions=positions[cut.start + first : cut.start + last + 2],
        chances=cut.chances[first : last + 1],
    )


def _creep(
    levels: Floats, rows: Rows, positions: NDArray[np.int64], sigma: float, bar: Bar
) -> Iterator[Sighting]:
    """The two ends of a stretch differ by a change that matters, though no step within it does."""
    if len(levels) < 6 or positions[0] == positions[-1]:
        return
    ends = max(3, len(levels) // 5)
    size = centre(levels[-ends:]) - centre(levels[:ends])
    if bar.cleared_by(size, CREEP_CAUTION * sigma * (2 / ends) ** 0.5):
        yield Sighting(rows[:ends], rows[-ends:], size, positions[[0, -1]], np.ones(1), creep=True)
