"""A series' level between its changes."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from core.statistics.noise import median
from core.statistics.scale import Floats


@dataclass(frozen=True)
class Level:
    first: int
    last: int
    value: float


def levels(values: Floats, steps: Iterable[tuple[int, int]]) -> list[Level]:
    """Each step lies after its first index and no later than its second. NaN is a gap."""
    known = np.flatnonzero(np.isfinite(values))
    points = values[known]
    spans = np.searchsorted(known, np.array(list(steps), dtype=np.int64).reshape(-1, 2) + np.array([1, 0]))
    cuts = {best_cut(points, low, high) for low, high in spans.tolist()}
    edges = sorted({0, len(points)} | cuts)
    return [Level(int(known[a]), int(known[b - 1]), median(points[a:b])) for a, b in pairwise(edges)]


def best_cut(points: Floats, low: int, high: int) -> int:
    """Among the places from `low` to `high`, the one that best parts the points into two levels."""
    start, stop = max(0, low - 1), min(len(points), high + 1)
    if low >= high or stop - start < 3:
        return high
    near = points[start:stop]
    return start + 1 + int(np.abs(np.cumsum(near - near.mean())[:-1]).argmax())
