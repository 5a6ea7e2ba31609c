"""How well each point of a series fits each of a grid of levels. An outlier counts for little."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from core.statistics.noise import Noise
from core.statistics.scale import Floats

CELLS_PER_SIGMA = 5
FINE_CELLS_PER_SIGMA = 12
MOST_CELLS = 600
LEVEL_SPAN = 12
"""A new level is expected anywhere within this many sigmas."""
OUTLIER_DENSITY = 1e-3
BANDWIDTHS = (0.06, 0.12, 0.25, 0.5)
BROAD_SHARE = 0.25
"""Of a learned density, the part that stays smooth, in case its peaks are chance."""
REACH_SIGMAS = 25
PULL_CELLS = 4


@dataclass(frozen=True, eq=False)
class Fits:
    logs: Floats
    """Log likelihoods, by point and level."""
    grid: Floats
    cell_chance: float
    """The prior chance of each level."""

    def pulls(self, fitted: Floats) -> Floats:
        """How much each point would rather have its level a little higher than a little lower."""
        points, cells = np.arange(len(fitted)), np.searchsorted(self.grid, fitted)
        higher = self.logs[points, np.minimum(cells + PULL_CELLS, len(self.grid) - 1)]
        return np.asarray(higher - self.logs[points, np.maximum(cells - 1 - PULL_CELLS, 0)], dtype=float)


def normal_fits(levels: Floats, noise: Noise) -> Fits:
    """Normal noise over a floor, which is higher where outliers crowd into a second hump."""
    cells, width = _cells(levels, noise.sigma, CELLS_PER_SIGMA)
    distances = ((levels[:, None] - levels[0]) / width - cells) / CELLS_PER_SIGMA
    floor = max(OUTLIER_DENSITY, min(noise.hump, 0.9))
    logs = np.log(np.exp(-0.5 * np.minimum(distances**2, 100), dtype=np.float32) + floor)
    return Fits(logs, levels[0] + cells * width, 1 / (CELLS_PER_SIGMA * LEVEL_SPAN))


def learned_fits(levels: Floats, fitted: Floats, sigma: float) -> Fits:
    """Noise shaped like the series' own residuals, be they skewed, humped or piled against a floor.

    Each point is judged by a density made of the other points, so that no fit confirms itself.
    """
    cells, width = _cells(levels, sigma, FINE_CELLS_PER_SIGMA)
    reach = REACH_SIGMAS * FINE_CELLS_PER_SIGMA

    def slots(offsets: Floats) -> np.ndarray:
        return np.asarray(np.clip(offsets, -reach, reach).astype(np.intp) + reach)

    own, centres = np.round((levels - levels[0]) / width), np.round((fitted - levels[0]) / width)
    residuals = slots(own - centres)
    counts = np.bincount(residuals, minlength=2 * reach + 1).astype(float)
    far = max(0.0, counts[0] + counts[-1] - 2)
    counts[[0, -1]] = 0
    tail = _tail(reach, len(levels))
    best: tuple[float, Floats, Floats] | None = None
    for bandwidth in BANDWIDTHS:
        kernel = (1 - BROAD_SHARE) * _bell(bandwidth, reach) + BROAD_SHARE * _bell(0.7, reach)
        core = kernel[reach - 4 * FINE_CELLS_PER_SIGMA : reach + 4 * FINE_CELLS_PER_SIGMA + 1]
        density = np.convolve(counts, core, mode="same") + tail
        density[[0, -1]] += far * kernel[reach]  # They may be a second hump, as tight as the first.
        merit = float(np.log(np.maximum(density[residuals] - kernel[reach], 1e-3)).sum())
        if best is None or merit > best[0]:
            best = merit, kernel, density
    assert best
    _, kernel, density = best
    seen = slots(own[:, None] - cells)
    distinct, which = np.unique(centres, return_inverse=True)
    others = density[seen] - kernel[slots(distinct[:, None] - cells)][which]
    logs = np.log(np.maximum(others, tail[seen]), dtype=np.float32)
    return Fits(logs, levels[0] + cells * width, 1 / (FINE_CELLS_PER_SIGMA * LEVEL_SPAN))


@cache
def _bell(bandwidth: float, reach: int) -> Floats:
    sigmas = np.arange(-reach, reach + 1) / FINE_CELLS_PER_SIGMA
    return np.asarray(np.exp(-0.5 * np.minimum((sigmas / bandwidth) ** 2, 100)) / bandwidth)


def _tail(reach: int, points: int) -> Floats:
    sigmas = np.arange(-reach, reach + 1) / FINE_CELLS_PER_SIGMA
    return np.asarray(points * (OUTLIER_DENSITY + 0.03 / (1 + sigmas**2)))


def _cells(levels: Floats, sigma: float, per_sigma: int) -> tuple[Floats, float]:
    """The levels near a point, counted in cells from the first. A series that roams far gets wider cells."""
    around = np.arange(-per_sigma, per_sigma + 1)
    width = sigma / per_sigma
    while True:
        cells = np.unique(np.unique(np.round((levels - levels[0]) / width))[:, None] + around)
        if len(cells) <= MOST_CELLS:
            return cells, width
        width *= 1.5
