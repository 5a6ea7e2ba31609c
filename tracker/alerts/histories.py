"""Reads a stretch of many series, with enough of each one's points on both sides to judge it by."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sqlalchemy.orm import Session

from core.alerts.hindsight import History
from core.alerts.line import WINDOW
from tracker.views.imported import imported_conditions
from tracker.views.outline import measured_places
from tracker.views.projects import LineKey
from tracker.views.values import Listed, values_of

REACHES = (WINDOW, 8 * WINDOW, 128 * WINDOW)
"""In commits. A series that has a point at only some of them needs the wider ones."""
POINTS_AT_ONCE = 150_000


@dataclass(frozen=True)
class Stretch:
    positions: NDArray[np.int64]
    commit_ids: NDArray[np.int64]
    cut: tuple[bool, bool]
    """Whether the line goes on before it, and after it."""


def histories_around(
    session: Session, line: LineKey, series: Sequence[Listed], span: range, *, later: bool = True
) -> Iterator[History]:
    """Of the series with a point in `span`, or of all if it is empty."""
    for reach in REACHES:
        stretch, sparse = stretch_around(session, line, span, reach, later), []
        at_once = max(1, POINTS_AT_ONCE // max(1, len(stretch.positions)))
        for start in range(0, len(series), at_once):
            some = series[start : start + at_once]
            for listed, history in zip(some, read(session, line, some, stretch), strict=True):
                before, end = np.searchsorted(history.positions, [span.start, span.stop]).tolist()
                sides = zip(stretch.cut, (before, len(history.positions) - end), strict=True)
                if span and before == end:
                    continue
                if reach != REACHES[-1] and any(cut and points < 3 * WINDOW // 4 for cut, points in sides):
                    sparse.append(listed)
                else:
                    yield history
        if not (series := sparse):
            return


def stretch_around(session: Session, line: LineKey, span: range, reach: int, later: bool) -> Stretch:
    before = measured_places(session, line, stop=span.start, most=reach, newest=True)
    within = measured_places(session, line, start=span.start, stop=span.stop)
    after = measured_places(session, line, start=span.stop, most=reach if later else 0)
    places = np.concatenate([before, within, after])
    return Stretch(places[:, 0], places[:, 1], (len(before) == reach, len(after) == reach))


def read(session: Session, line: LineKey, series: Sequence[Listed], stretch: Stretch) -> Iterator[History]:
    conditions = imported_conditions(
        session, line.testbed, {each.case for each in series}, stretch.commit_ids
    )
    none = np.zeros_like(stretch.positions)
    for each, values in zip(series, values_of(session, series, stretch.commit_ids), strict=True):
        known = values.launches > 0
        kinds = conditions.get(each.case, none)[known]
        yield History(each.key, each.metric, stretch.positions[known], values.median[known], kinds)
