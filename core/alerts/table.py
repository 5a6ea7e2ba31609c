"""Arithmetic on a table of levels with gaps: a row a point, a column a series."""

import numpy as np

from core.statistics.noise import MEDIAN_JUMP, median
from core.statistics.scale import Floats

LEAST_NOISE = 0.001
BORROWED_POINTS = 30


def column_medians(table: Floats) -> Floats:
    """NaN for a column without values, and no warning."""
    ordered = np.sort(table, axis=0)
    if not len(table):
        return np.full(table.shape[1], np.nan)
    if not np.isnan(ordered[-1]).any():
        return np.asarray((ordered[(len(table) - 1) // 2] + ordered[len(table) // 2]) / 2)
    counts, columns = np.isfinite(table).sum(axis=0), np.arange(table.shape[1])
    return np.asarray((ordered[(counts - 1) // 2, columns] + ordered[counts // 2, columns]) / 2)


def column_noise(table: Floats) -> Floats:
    """Each column's standard deviation, from the jumps between its values.

    Among many short columns some look quiet by chance, so each is drawn towards the typical one.
    """
    if np.isnan(table).any():
        table = np.take_along_axis(table, np.argsort(np.isnan(table), axis=0, kind="stable"), axis=0)
    jumps = np.abs(np.diff(table, axis=0))
    kept = jumps <= 3 * 2**0.5 / MEDIAN_JUMP * column_medians(jumps)
    counts = kept.sum(axis=0)
    variances = (np.where(kept, jumps, 0) ** 2).sum(axis=0) / np.maximum(2 * counts, 1) / 0.97
    varying = variances[variances > 0]
    typical = np.clip(median(varying) if len(varying) else 0, variances, 9 * variances)
    shrunk = (counts * variances + BORROWED_POINTS * typical) / (counts + BORROWED_POINTS)
    return np.asarray(np.maximum(np.sqrt(shrunk), LEAST_NOISE))
