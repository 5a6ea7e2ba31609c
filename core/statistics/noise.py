"""How much a series scatters, judged so that neither its steps nor its outliers inflate the answer."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from core.statistics.scale import Floats

FEWEST_POINTS = 4
MEDIAN_JUMP = 0.954
"""The median distance between two draws of a standard normal."""
OUTLIER_SIGMAS = 3.5
CHANCE_CORRELATION = 0.03
WANDER_POINTS = 20


@dataclass(frozen=True)
class Noise:
    sigma: float
    hump: float
    """How crowded the most crowded place among the outliers is, relative to the centre."""
    reach: float
    """How far the farthest outlier lies."""


def relative_noise(values: Sequence[float] | Floats) -> float | None:
    """The standard deviation between launches as a share of the value; None with too few points."""
    points = np.asarray(values, dtype=float)
    points = points[np.isfinite(points)]
    if len(points) < FEWEST_POINTS:
        return None
    if (points > 0).all():
        return sigma_of(np.log(points))
    typical = float(np.abs(points).mean())
    return sigma_of(points) / typical if typical else 0.0


def median(values: Floats) -> float:
    """Several times quicker than NumPy's on the short arrays that a scan is full of."""
    ordered = np.sort(values)
    return float(ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2


def sigma_of(levels: Floats) -> float:
    """From the jumps between neighbours, of which a step spoils only one."""
    return spread(np.diff(levels)) / 2**0.5


def spread(deviations: Floats) -> float:
    """The standard deviation about zero of all but the outliers."""
    sizes = np.abs(deviations)
    inliers = sizes[sizes <= 3 * median(sizes) / 0.6745]
    return float(np.sqrt(inliers @ inliers / len(inliers))) / 0.985


def noise_of(levels: Floats, sigma: float) -> Noise:
    """Outliers are judged against a running median, which follows steps. The last point is never one."""
    padded = np.concatenate([levels[3:0:-1], levels, np.repeat(levels[-1], 3)])
    running = np.sort(padded[np.arange(len(levels))[:, None] + np.arange(7)], axis=1)[:, 3]
    deviations = levels - running
    outliers = np.sort(deviations[np.abs(deviations) > OUTLIER_SIGMAS * sigma])
    if not len(outliers):
        return Noise(sigma, 0.0, 0.0)
    # A second hump shows on both sides, because the running median sometimes follows it.
    sizes = np.sort(np.abs(outliers))
    crowd = int((np.searchsorted(sizes, sizes + 3 * sigma, side="right") - np.arange(len(sizes))).max())
    return Noise(sigma, (crowd - 1) / (len(levels) - len(outliers)), float(sizes[-1]))


def persistence(residuals: Floats, sigma: float) -> float:
    """How many points are worth one independent point, when each resembles the one before."""
    clipped = np.clip(residuals, -2 * sigma, 2 * sigma)
    clipped -= clipped.mean()
    if not clipped.any():
        return 1.0
    correlation = float(clipped[1:] @ clipped[:-1] / (clipped @ clipped)) - CHANCE_CORRELATION
    correlation = min(max(correlation, 0.0), 0.9)
    return (1 + correlation) / (1 - correlation)


def wander(stretches: Sequence[Floats]) -> float:
    """Like `persistence`, for a slow sway: how much more sums of neighbours vary than independent ones."""
    deviations = np.concatenate([each - each.mean() for each in stretches])
    if not deviations.any():
        return 1.0
    sums = np.convolve(deviations, np.ones(WANDER_POINTS))
    return max(1.0, float(sums @ sums / (WANDER_POINTS * (deviations @ deviations))))
