"""Which commit to measure next."""

from collections.abc import Collection
from itertools import groupby


def next_to_track(waiting: Collection[int], tip: int) -> int | None:
    """Of the positions that wait: the branch's tip, then the middle of the widest gap, the newer on a tie."""
    if tip in waiting:
        return tip
    runs = groupby(enumerate(sorted(waiting)), key=lambda entry: entry[1] - entry[0])
    gaps = [[position for _, position in run] for _, run in runs]
    widest = max(gaps, key=lambda gap: (len(gap), gap[0]), default=None)
    return widest[len(widest) // 2] if widest else None
