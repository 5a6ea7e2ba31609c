"""From sightings to suspicions: which series to follow, and which changes may share a cause."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from core.alerts.identity import largest_first
from core.alerts.model import Clue, Shift, Suspicion
from core.alerts.sighting import Sighting, centre
from core.alerts.table import LEAST_NOISE, column_medians, column_noise
from core.statistics.noise import sigma_of
from core.statistics.scale import Floats, Key, scale_of

SHARED_CLUES = 2
"""How many cases are followed when most moved together."""
HINT_Z = 2.5
"""A series that moved this clearly is measured too when a culprit meets its parent."""


@dataclass(frozen=True)
class Lead:
    clue: Clue
    sighting: Sighting


def follow(
    sighting: Sighting, case: str | None, keys: tuple[Key, ...], levels: Floats, matters: float
) -> list[Lead]:
    """The metrics that show the sighting best: in its case, or in a few cases if all share it."""
    _, sizes, errors = _moves(sighting, levels)
    sizes *= np.sign(sighting.size)
    scores = np.where(sizes >= matters / 2, sizes / errors, 0)
    ranked = [int(column) for column in np.argsort(-scores) if scores[column] > 0]
    cases = [case] if case else list(dict.fromkeys(keys[column][0] for column in ranked))[:SHARED_CLUES]
    leads = []
    for name in cases:
        columns = [column for column in ranked if keys[column][0] == name]
        columns = [column for column in columns if _alike(column, columns[0], sizes, scores)]
        if columns:
            metrics = tuple(keys[column][1] for column in columns)
            clue = _clue(sighting, name, metrics, levels[:, columns].mean(axis=1), shared=case is None)
            leads += [Lead(clue, sighting)] if clue else []
    return leads


def group(leads: Sequence[Lead], keys: tuple[Key, ...], levels: Floats, matters: float) -> list[Suspicion]:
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
            shifts=_shifts(members, keys, levels, matters),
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


def _clue(
    sighting: Sighting, case: str, metrics: tuple[str, ...], signal: Floats, shared: bool
) -> Clue | None:
    present = np.isfinite(signal)
    before, after = (signal[rows[present[rows]]] for rows in (sighting.before, sighting.after))
    if not len(before) or not len(after):
        return None
    noise = max(sigma_of(signal[present]), LEAST_NOISE)
    return Clue(
        case=case,
        metrics=metrics,
        before=centre(before),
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
    first = members[0].clue
    if clue.creep != first.creep or any(
        (lead.clue.case, lead.clue.shared) == (clue.case, clue.shared) for lead in members
    ):
        return False
    return clue.positions[0] < first.positions[-1] and first.positions[0] < clue.positions[-1]


def _shifts(
    members: Sequence[Lead], keys: tuple[Key, ...], levels: Floats, matters: float
) -> tuple[Shift, ...]:
    scale = scale_of(keys)
    shifts: dict[Key, Shift] = {}
    for lead in members:
        before, sizes, errors = _moves(lead.sighting, levels)
        moved = np.abs(sizes) >= np.maximum(matters, HINT_Z * errors)
        for column, key in enumerate(keys):
            followed = key[0] == lead.clue.case and key[1] in lead.clue.metrics
            if followed or (moved[column] and lead is members[0]):
                shifts[key] = Shift(
                    key=key,
                    before=scale.value(column, before[column]),
                    after=scale.value(column, before[column] + sizes[column]),
                    ratio=scale.ratio(column, sizes[column], 2 * errors[column]),
                    worse=bool(sizes[column] > 0),
                )
    return largest_first(shifts.values())
