"""Every significant step in one series."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from core.statistics.noise import median, noise_of, sigma_of
from core.statistics.scale import Floats
from core.statistics.segmentation import Segmenter, last_point_steps

MIN_HISTORY = 6
"""With fewer points, a series has too little history to say anything."""


@dataclass(frozen=True)
class Change:
    index: int
    """Of the first point after the step."""
    before: float
    after: float


def detect(values: Sequence[float] | Floats) -> list[Change]:
    """Oldest first. A value that is not finite is a gap, and keeps its index."""
    series = np.asarray(values, dtype=float)
    indexes = np.flatnonzero(np.isfinite(series))
    points = series[indexes]
    if len(points) < MIN_HISTORY or points.min() == points.max():
        return []
    levels = np.log(points) if points.min() > 0 else points / np.abs(points).max()
    noise = noise_of(levels, max(sigma_of(levels), 1e-6))
    edges = [0, *(cut.index for cut in Segmenter(levels, noise, np.full(len(levels) - 1, -9.0)).cuts())]
    if last_point_steps(levels[edges[-1] :], noise):
        edges.append(len(levels) - 1)
    medians = [median(points[start:stop]) for start, stop in pairwise([*edges, len(points)])]
    return [
        Change(int(indexes[edge]), *pair) for edge, pair in zip(edges[1:], pairwise(medians), strict=True)
    ]
