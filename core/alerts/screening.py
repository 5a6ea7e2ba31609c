"""A quick look at all of a line's series at once, to pick the few that deserve a close one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from core.alerts.identity import Claim
from core.statistics.scale import Floats

WIDTHS = ((4, 4), (32, 4), (40, 8), (48, 24))
"""How many points before and after a gap are compared."""
SPIKE_SIGMAS = 3
STALE_DOUBT = 1.5
NEAR_TOLERANCE = 0.75
NEAR_TOLERANCE_Z = 2.0
"""A step must stand this clear of that share of the tolerance, or real but petty steps would be raised."""

Scores = NDArray[np.float32]
Claims = Sequence[tuple[Claim, NDArray[np.intp]]]


@dataclass(frozen=True)
class Bar:
    """What a step must show to be worth measuring."""

    matters: float
    z: float
    improvement_z: float
    stale_points: int
    """A step among the first so many points was judged before, when more of its past was in view."""

    def cleared_by(self, size: float, error: float, index: int | None = None) -> bool:
        error *= STALE_DOUBT if index is not None and index < self.stale_points else 1
        near = NEAR_TOLERANCE * self.matters + NEAR_TOLERANCE_Z * error
        return abs(size) >= max(self.matters, (self.z if size > 0 else self.improvement_z) * error, near)


def margins(levels: Floats, noise: Floats, positions: NDArray[np.int64], claims: Claims, bar: Bar) -> Scores:
    """For each column, by how many standard errors its clearest unclaimed step clears the bar."""
    scores = np.divide(levels, noise, dtype=np.float32)
    present = np.isfinite(scores)
    if present.all():
        present = present[:, :1]
    _flatten_known_steps(scores, positions, claims)
    _trim_spikes(scores)
    start, gap, resume, stop = _windows(len(scores))
    sums, counts = _running(scores if present.all() else np.where(present, scores, 0)), _running(present)
    before, after = (1 / np.maximum(counts[b] - counts[a], 1e-6) for a, b in ((start, gap), (resume, stop)))
    errors = np.sqrt(before + after)
    errors[(gap < bar.stale_points) & (gap == resume)] *= STALE_DOUBT
    z = (sums[stop] - sums[resume]) * (after / errors) - (sums[gap] - sums[start]) * (before / errors)
    near = (NEAR_TOLERANCE * bar.matters / noise).astype(np.float32)
    excess = np.minimum(
        np.maximum(z - bar.z, -bar.improvement_z - z), np.abs(z) - near / errors - NEAR_TOLERANCE_Z
    )
    for claim, columns in claims:
        if claim.kind != "culprit":
            claimed = (positions[gap] > claim.base) & (positions[gap - 1] < claim.head) & (gap == resume)
            excess[np.flatnonzero(claimed)[:, None], columns] = -np.inf
    return np.asarray(excess.max(axis=0))


def _flatten_known_steps(scores: Scores, positions: NDArray[np.int64], claims: Claims) -> None:
    edges: dict[str | None, tuple[NDArray[np.intp], set[int]]] = {}
    for claim, columns in claims:
        if claim.kind != "noise":
            rows = np.searchsorted(positions, [claim.base, claim.head - 1], side="right").tolist()
            edges.setdefault(claim.case, (columns, {0, len(scores)}))[1].update(rows)
    for columns, cuts in edges.values():
        starts, lengths = zip(*((a, b - a) for a, b in pairwise(sorted(cuts))), strict=True)
        block = scores[:, columns]
        present = np.isfinite(block)
        totals = np.add.reduceat(np.where(present, block, 0), starts)
        means = totals / np.maximum(np.add.reduceat(present, starts), 1)
        scores[:, columns] = block - np.repeat(means, lengths, axis=0)


def _trim_spikes(scores: Scores) -> None:
    """A point that stands alone is pulled towards its neighbours. The last may be the start of a step."""
    inner, earlier, later = scores[1:-1], scores[:-2], scores[2:]
    low, high = np.fmin(earlier, later) - SPIKE_SIGMAS, np.fmax(earlier, later) + SPIKE_SIGMAS
    np.copyto(inner, low, where=inner < low)
    np.copyto(inner, high, where=inner > high)


def _running(table: NDArray[np.generic]) -> Scores:
    sums = np.zeros((len(table) + 1, table.shape[1]), dtype=np.float32)
    np.cumsum(table, axis=0, dtype=np.float32, out=sums[1:])
    return sums


@lru_cache(maxsize=8)
def _windows(points: int) -> NDArray[np.intp]:
    """Four rows, whose columns say which points to compare: `start:gap` with `resume:stop`."""
    windows = {(max(0, gap - 32), gap, gap, points) for gap in range(max(1, points - 8), points)}
    for before, after in WIDTHS:
        for gap in range(points - 2, 0, -max(1, after // 2) if before > after else -1):
            windows.add((max(0, gap - before), gap, gap, min(points, gap + after)))
    for start in range(0, points - 5, max(1, points // 8)):
        ends = max(3, (points - start) // 5)
        windows.add((start, start + ends, points - ends, points))
    return np.array(sorted(windows)).T
