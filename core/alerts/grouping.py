"""From sightings to suspicions: which series to follow, and which changes may share a cause."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import log

import numpy as np
from numpy.typing import NDArray

from core.alerts.identity import largest_first
from core.alerts.model import Clue, Shift, Suspicion
from core.alerts.sighting import Sighting, centre
from core.alerts.table import LEAST_NOISE, column_medians, column_noise
from core.statistics.noise import spread
from core.statistics.scale import Floats, Key, Scale, cases_of

SHARED_CLUES = 2
"""How many cases are followed when most moved together."""


@dataclass(frozen=True, eq=False)
class Table:
    """A line's gating series as levels: as they were measured, and with the machines taken out."""

    keys: tuple[Key, ...]
    scale: Scale
    runners: NDArray[np.str_]
    measured: Floats
    levels: Floats
    matters: float


@dataclass(frozen=True)
class Lead:
    clue: Clue
    sighting: Sighting


def follow(sighting: Sighting, case: str | None, table: Table) -> list[Lead]:
    """The metrics that show the sighting best: in its case, or in a few cases if all share it."""
    _, sizes, errors = _moves(sighting, table.levels)
    sizes *= np.sign(sighting.size)
    scores = np.where(sizes >= table.matters / 2, sizes / errors, 0)
    ranked = [int(column) for column in np.argsort(-scores) if scores[column] > 0]
    cases = [case] if case else list(dict.fromkeys(table.keys[column][0] for column in ranked))[:SHARED_CLUES]
    leads = []
    for name in cases:
        columns = [column for column in ranked if table.keys[column][0] == name]
        columns = [column for column in columns if _alike(column, columns[0], sizes, scores)]
        if columns and (clue := _clue(sighting, columns, table, shared=case is None)):
            leads.append(Lead(clue, sighting))
    return leads


def group(leads: Sequence[Lead], table: Table) -> list[Suspicion]:
    groups: list[list[Lead]] = []
    for lead in sorted(leads, key=lambda lead: -abs(lead.clue.size) / lead.clue.error):
        home = next((members for members in groups if _belongs(lead.clue, members)), None)
        if home is None:
            groups.append([lead])
        else:
            home.append(lead)
    suspicions = [
        Suspicion(
            base=min(lead.clue.positions[0] for lead in members),
            head=max(lead.clue.positions[-1] for lead in members),
            shifts=_shifts(members, table),
            clues=tuple(lead.clue for lead in members),
        )
        for members in groups
    ]
    return sorted(suspicions, key=lambda suspicion: (suspicion.head, suspicion.base))


def _moves(sighting: Sighting, levels: Floats) -> tuple[Floats, Floats, Floats]:
    """Of every series: its level before, its change (0 where unknown), and that change's error."""
    before, after = levels[sighting.before], levels[sighting.after]
    counts = [np.maximum(np.isfinite(side).sum(axis=0), 1) for side in (before, after)]
    errors = 1.15 * column_noise(levels) * np.sqrt(1 / counts[0] + 1 / counts[1])
    level = column_medians(before)
    return level, np.nan_to_num(column_medians(after) - level), errors


def _alike(column: int, best: int, sizes: Floats, scores: Floats) -> bool:
    """Averaging with a metric that moved much less, or much more noisily, would blur the step."""
    return bool(scores[column] >= 0.6 * scores[best] and sizes[column] >= 0.6 * sizes[best])


def _clue(sighting: Sighting, columns: Sequence[int], table: Table, shared: bool) -> Clue | None:
    signal, measured = (levels[:, columns].mean(axis=1) for levels in (table.levels, table.measured))
    present = np.isfinite(signal)
    before, after = (rows[present[rows]] for rows in (sighting.before, sighting.after))
    if not len(before) or not len(after):
        return None
    jumps = np.diff(signal[present])[np.flatnonzero(present)[1:] != after[0]]
    noise = max(spread(jumps) / 2**0.5, LEAST_NOISE) if len(jumps) else LEAST_NOISE
    runners = table.runners[before]
    return Clue(
        case=table.keys[columns[0]][0],
        metrics=tuple(table.keys[column][1] for column in columns),
        before=tuple((name, centre(measured[before[runners == name]])) for name in np.unique(runners).tolist()),
        size=sighting.size,
        error=noise * (1 / len(before) + 1 / len(after)) ** 0.5,
        noise=noise,
        points=int(present.sum()),
        positions=tuple(sighting.positions.tolist()),
        chances=tuple(sighting.chances.tolist()),
        creep=sighting.creep,
        shared=shared,
    )


def _belongs(clue: Clue, members: Sequence[Lead]) -> bool:
    """Overlapping ranges may share a cause, unless they are a step and its reversal in one series."""
    first = members[0].clue
    reverses = any(
        lead.clue.case == clue.case and lead.clue.size * clue.size < 0 and {*lead.clue.metrics} & {*clue.metrics}
        for lead in members
    )
    overlaps = clue.positions[0] < first.positions[-1] and first.positions[0] < clue.positions[-1]
    return overlaps and clue.creep == first.creep and not reverses


def _shifts(members: Sequence[Lead], table: Table) -> tuple[Shift, ...]:
    """The followed series, and any other with a hint of the same change, to be measured with them."""
    scale, hint_z = table.scale, (2 * log(len(cases_of(table.keys)) + 0.5)) ** 0.5
    shifts: dict[Key, Shift] = {}
    for lead in members:
        before, sizes, errors = _moves(lead.sighting, table.levels)
        hinted = np.abs(sizes) >= np.maximum(table.matters, hint_z * errors)
        for column, key in enumerate(table.keys):
            followed = key[0] == lead.clue.case and key[1] in lead.clue.metrics
            if followed or (hinted[column] and lead is members[0]):
                shifts[key] = Shift(
                    key=key,
                    before=scale.value(column, before[column]),
                    after=scale.value(column, before[column] + sizes[column]),
                    ratio=scale.ratio(column, sizes[column], 2 * errors[column]),
                    worse=bool(sizes[column] > 0),
                )
    return largest_first(shifts.values())
