"""A quick look at all of a line's series at once, to pick the few that deserve a close one."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from core.alerts.identity import Claim
from core.alerts.table import column_noise
from core.statistics.scale import Floats

WIDTHS = ((4, 4), (24, 3), (32, 8), (48, 32))
"""How many points before and after a gap are compared."""
CLIP_SIGMAS = 5
BLOCK = 256


def unexplained(
    levels: Floats, positions: NDArray[np.int64], claims: Sequence[tuple[Claim, NDArray[np.intp]]]
) -> Floats:
    """For each column of centred levels, the z score of its clearest step outside the claims on it."""
    scores = (levels / column_noise(levels)).astype(np.float32)
    missing = np.isnan(scores)
    scores[missing] = 0
    edges: dict[str | None, tuple[NDArray[np.intp], set[int]]] = {}
    spans = []
    for claim, columns in claims:
        first, last = np.searchsorted(positions, [claim.base, claim.head - 1], side="right").tolist()
        if claim.kind != "noise":
            edges.setdefault(claim.case, (columns, set()))[1].update((first, last))
        if claim.kind != "culprit":
            spans.append((max(first - 1, 0), last, columns))
    for columns, rows in edges.values():
        for start, stop in pairwise(sorted({0, len(scores), *rows})):
            stretch, present = scores[start:stop, columns], ~missing[start:stop, columns]
            mean = stretch.sum(axis=0) / np.maximum(present.sum(axis=0), 1)
            scores[start:stop, columns] = (stretch - mean) * present
    np.clip(scores, -CLIP_SIGMAS, CLIP_SIGMAS, out=scores)
    clearest = np.zeros((len(scores) - 1, scores.shape[1]), dtype=np.float32)
    for start in range(0, max(1, len(scores) - BLOCK // 2), BLOCK // 2):
        block = scores[start : start + BLOCK]
        gaps = clearest[start : start + len(block) - 1]
        for contrasts in _contrasts(len(block)):
            np.maximum(gaps, np.abs(contrasts @ block), out=gaps)
    for start, stop, columns in spans:
        clearest[start:stop, columns] = 0
    return np.asarray(clearest.max(axis=0), dtype=float)


@lru_cache(maxsize=8)
def _contrasts(points: int) -> list[NDArray[np.float32]]:
    """For each pair of widths, a matrix whose row for a gap gives the z score of after less before."""
    offsets = np.arange(points) - np.arange(1, points)[:, None]
    matrices = []
    for before, after in WIDTHS:
        left, right = (offsets < 0) & (offsets >= -before), (offsets >= 0) & (offsets < after)
        weights = right / right.sum(axis=1, keepdims=True) - left / left.sum(axis=1, keepdims=True)
        matrices.append((weights / np.linalg.norm(weights, axis=1, keepdims=True)).astype(np.float32))
    return matrices
