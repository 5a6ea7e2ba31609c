"""Detection in a series of any length: a quick look at all of it, and a close one where a step may be."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from core.statistics.detection import LEAST_SIGMA, MIN_HISTORY, detect
from core.statistics.noise import median, sigma_of
from core.statistics.scale import Floats

WIDTHS = (3, 10, 40, 160)
"""How many points on each side of a gap are compared."""
GLANCE_Z = 4.0
SPIKE_SIGMAS = 3
MARGIN = 80
"""The close look takes at least this many points on each side."""
LONGEST_LOOK = 2000


def step_indexes(values: Floats, levels: Floats, smallest: float) -> list[int]:
    """What `detect` finds, but for steps far below `smallest`. `levels` are the values as compared."""
    found: list[int] = []
    for start, stop in _merged(sorted(_doubtful(levels, smallest))) if len(values) >= MIN_HISTORY else ():
        cuts = np.linspace(start, stop, 2 + (stop - start) // LONGEST_LOOK).astype(int).tolist()
        for first, end in pairwise(cuts):
            offset = max(start, first - MARGIN)
            changes = detect(values[offset : min(stop, end + MARGIN)])
            # Where the look was cut short, its last points are not the newest, and may be a mere burst.
            last = end if end < stop or stop == len(values) else end - MARGIN // 4
            found += [offset + each.index for each in changes if first <= offset + each.index < last]
    return found


def _doubtful(levels: Floats, smallest: float) -> Iterator[tuple[int, int]]:
    """Stretches around the gaps whose two sides differ most."""
    count, sigma = len(levels), max(sigma_of(levels), LEAST_SIGMA)
    if abs(levels[-1] - median(levels[-11:-1])) >= max(smallest, GLANCE_Z * sigma):
        yield max(0, count - 2 * MARGIN), count
    earlier, later = np.append(levels[1], levels[:-1]), np.append(levels[1:], levels[-2])
    reach = SPIKE_SIGMAS * sigma
    trimmed = np.clip(levels, np.minimum(earlier, later) - reach, np.maximum(earlier, later) + reach)
    sums, gaps = np.append(0, np.cumsum(trimmed - trimmed[0])), np.arange(1, count)
    seen = np.zeros(count, dtype=bool)
    for width in WIDTHS:
        before, after = np.minimum(gaps, width), np.minimum(count - gaps, width)
        sizes = (sums[gaps + after] - sums[gaps]) / after - (sums[gaps] - sums[gaps - before]) / before
        scores = np.abs(sizes) / (sigma * np.sqrt(1 / before + 1 / after))
        clear = np.flatnonzero((scores >= GLANCE_Z) & (np.abs(sizes) >= smallest))
        for run in np.split(clear, np.flatnonzero(np.diff(clear) > 1) + 1) if len(clear) else ():
            gap, margin = int(run[scores[run].argmax()]) + 1, max(MARGIN, width)
            if not seen[max(0, gap - width // 4) : gap + width // 4 + 1].any():
                seen[gap] = True
                yield max(0, min(gap, count - margin) - margin), min(count, max(gap, margin) + margin)


def _merged(stretches: list[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, stop in stretches:
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], stop)
        else:
            merged.append((start, stop))
    return merged
