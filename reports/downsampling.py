"""Fewer points for a chart, chosen so that it looks as it would with all of them."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from core.statistics.scale import Floats


def downsample(values: Floats, buckets: int, steps: Iterable[int] = ()) -> NDArray[np.int64]:
    """The indexes to draw: each bucket's lowest and highest, both ends, and both sides of each of `steps`.

    A spike is an extreme of its bucket. A step inside a bucket gives it one extreme on either side.
    """
    known = np.flatnonzero(np.isfinite(values))
    if len(known) <= 2 * buckets:
        return known
    width = -(-len(known) // buckets)
    rows = np.pad(known, (0, -len(known) % width), mode="edge").reshape(-1, width)
    each = np.arange(len(rows))
    lowest, highest = rows[each, values[rows].argmin(axis=1)], rows[each, values[rows].argmax(axis=1)]
    after = np.searchsorted(known, np.fromiter(steps, dtype=np.int64))
    beside = known.take(np.concatenate([after - 1, after]), mode="clip")
    return np.unique(np.concatenate([lowest, highest, beside, known[[0, -1]]]))
