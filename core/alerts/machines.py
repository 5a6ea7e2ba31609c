"""Taking the machines out of a line: differences between runners, and shifts that backfill scatters."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from core.alerts.line import Line
from core.alerts.reference import MachineShift
from core.alerts.table import column_medians
from core.statistics.noise import spread
from core.statistics.scale import Floats

FEWEST_CROSSINGS = 3
"""Two groups that meet less often cannot be told from a step, or from one that was reverted."""
SAWTOOTH_Z = 4.0

Rows = NDArray[np.bool_]


def aligned(line: Line, levels: Floats, shifts: Sequence[MachineShift] = ()) -> Floats:
    """The levels as the runner with most points would have measured them all, at one time."""
    levels = levels.copy()
    names, counts = np.unique(line.runners, return_counts=True)
    merged = np.zeros(len(levels), dtype=bool)
    for name in names[np.argsort(-counts, kind="stable")]:
        rows = line.runners == name
        # Shifts that the reference saw cut the runner's points into eras, even where noise hides them.
        cuts = {shift.by_s for shift in shifts if shift.runner == name}
        if (np.diff(line.times_s[rows]) < 0).sum() >= 2:
            cuts.update(_sawtooth(levels[rows], line.times_s[rows]))
        for cut in sorted(cut for cut in cuts if cut > line.times_s.min()):
            _join(levels, rows & (line.times_s < cut), rows & (line.times_s >= cut))
        _join(levels, merged, rows)
        merged |= rows
    return levels


def _join(levels: Floats, anchor: Rows, moving: Rows) -> None:
    """Move one group of points to the other's level, by the jumps where they are neighbours."""
    rows = np.flatnonzero(anchor | moving)
    crossings = np.diff(moving[rows].astype(levels.dtype))
    at = np.flatnonzero(crossings)
    if len(at) >= FEWEST_CROSSINGS:
        jumps = (levels[rows[at + 1]] - levels[rows[at]]) * crossings[at, None]
        levels[moving] -= np.nan_to_num(column_medians(jumps))


def _sawtooth(levels: Floats, times_s: Floats) -> list[float]:
    """The time from which one runner's points stand apart from their older-measured neighbours, if any."""
    jumps = np.nan_to_num(column_medians(np.diff(levels, axis=0).T))
    later = times_s >= times_s[:, None]
    crossings = np.diff(later.astype(float), axis=1)
    counts = np.abs(crossings).sum(axis=1)
    # Signs only, so that neither real steps nor outliers can pass for a shift.
    agreement = np.abs(crossings @ np.sign(jumps)) / np.sqrt(np.maximum(counts, 1))
    if agreement.max() < SAWTOOTH_Z - 1:
        return []
    fits = np.abs(crossings @ jumps) / np.sqrt(np.maximum(counts, 1)) * (agreement >= SAWTOOTH_Z - 1)
    best = int(fits.argmax())
    rest = jumps - crossings[best] * (crossings[best] @ jumps) / counts[best]
    return [float(times_s[best])] if fits[best] > SAWTOOTH_Z * spread(rest) else []
