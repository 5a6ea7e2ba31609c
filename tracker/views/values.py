"""Many series' points at once, as arrays that line up with a list of commits."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import ColumnElement, LargeBinary, func, literal, select
from sqlalchemy.orm import Session

from core.jobs import ENGINE_CASE
from core.metrics import METRICS, Metric, describe
from core.statistics.scale import Floats, Key
from db.models import Point, Series
from reports.findings import HEADLINE_METRICS
from tracker.views.projects import LineKey

FEW_COMMITS = 300
POINT = np.dtype([("commit_id", ">i4"), ("value", ">f8")])
METRIC_ORDER = {name: place for place, name in enumerate(dict.fromkeys([*HEADLINE_METRICS, *METRICS]))}


@dataclass(frozen=True)
class Listed:
    """A series, without its points."""

    id: int
    case: str
    metric: Metric

    @property
    def key(self) -> Key:
        return self.case, self.metric.name


@dataclass(frozen=True)
class Values:
    """Over each commit's launches. NaN where it has none."""

    median: Floats
    low: Floats
    high: Floats
    launches: NDArray[np.int64]


def series_of(session: Session, line: LineKey) -> list[Listed]:
    """Cases in the order in which they were first measured, and familiar metrics first."""
    query = select(Series.id, Series.case, Series.metric, Series.unit)
    query = query.filter_by(project_id=line.project_id, testbed=line.testbed).order_by(Series.id)
    found = [Listed(id, case, describe(name, unit)) for id, case, name, unit in session.execute(query)]
    cases = {case: place for place, case in enumerate(dict.fromkeys(each.case for each in found))}

    def order(each: Listed) -> tuple[bool, int, int]:
        return each.case == ENGINE_CASE, cases[each.case], METRIC_ORDER.get(each.metric.name, len(METRICS))

    return sorted(found, key=order)


def headline_series(listed: Sequence[Listed], metrics: Sequence[str] = HEADLINE_METRICS) -> list[Listed]:
    """Of each case, these metrics. A case that has none of them shows its first few."""
    by_case: dict[str, list[Listed]] = {}
    for each in listed:
        by_case.setdefault(each.case, []).append(each)
    return [
        each
        for own in by_case.values()
        for each in [each for each in own if each.metric.name in metrics] or own[: len(metrics)]
    ]


def values_of(session: Session, series: Sequence[Listed], commit_ids: NDArray[np.int64]) -> list[Values]:
    """Postgres packs each series into one string, since a row for each point takes ten times as long."""
    packed: dict[int, bytes] = {}
    if len(commit_ids) and series:
        near = Point.commit_id.between(int(commit_ids.min()), int(commit_ids.max()))
        query = (
            select(Point.series_id, pack(func.int4send(Point.commit_id), func.float8send(Point.value)))
            .where(Point.series_id.in_([each.id for each in series]))
            .where(Point.commit_id.in_(commit_ids.tolist()) if len(commit_ids) <= FEW_COMMITS else near)
            .group_by(Point.series_id)
        )
        packed = dict(session.execute(query).all())
    return [summarise(np.frombuffer(packed.get(each.id, b""), POINT), commit_ids) for each in series]


def pack(*columns: ColumnElement[bytes]) -> ColumnElement[bytes]:
    """All the rows of a group in one string, for `np.frombuffer`."""
    row = reduce(lambda first, second: first.op("||")(second), columns)
    return func.string_agg(row, literal(b"", LargeBinary), type_=LargeBinary)


def summarise(points: NDArray[np.void], commit_ids: NDArray[np.int64]) -> Values:
    if not len(points):
        missing = np.full(len(commit_ids), np.nan)
        return Values(missing, missing, missing, np.zeros(len(commit_ids), dtype=np.int64))
    ids, values = points["commit_id"].astype(np.int64), points["value"].astype(float)
    if (np.diff(ids) <= 0).any():
        order = np.lexsort((values, ids))
        ids, values = ids[order], values[order]
    start = np.searchsorted(ids, commit_ids)
    launches = np.searchsorted(ids, commit_ids, side="right") - start

    def at(offset: NDArray[np.int64] | int) -> Floats:
        return np.where(launches > 0, values.take(start + offset, mode="clip"), np.nan)

    return Values((at((launches - 1) // 2) + at(launches // 2)) / 2, at(0), at(launches - 1), launches)
