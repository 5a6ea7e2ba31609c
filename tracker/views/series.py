"""A line's series and their points."""

from datetime import datetime

from pydantic import BaseModel
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from core.metrics import Better, describe
from db.models import Commit, Job, Launch, Point, Position, Run, Runner, Series
from tracker.views.paging import PAGE, Page, page
from tracker.views.projects import LineKey, NotFound


class SeriesView(BaseModel):
    id: int
    case: str
    metric: str
    unit: str
    better: Better


class PointView(BaseModel):
    """One commit's value: the median of its launches."""

    sha: str
    position: int
    value: float
    low: float
    high: float
    run: int
    runner: str | None
    measured_at: datetime


def list_series(
    session: Session, line: LineKey, cursor: int | None = None, limit: int = PAGE
) -> Page[SeriesView]:
    query = select(Series).filter_by(project_id=line.project_id, testbed=line.testbed)
    rows = session.scalars(query.where(Series.id >= (cursor or 0)).order_by(Series.id).limit(limit + 1))
    views = [
        SeriesView(
            id=s.id, case=s.case, metric=s.metric, unit=s.unit, better=describe(s.metric, s.unit).better
        )
        for s in rows
    ]
    return page(views, limit, lambda series: series.id)


def list_points(
    session: Session, line: LineKey, case: str, metric: str, cursor: int | None = None, limit: int = PAGE
) -> Page[PointView]:
    """Oldest first."""
    named = select(Series.id).filter_by(
        project_id=line.project_id, testbed=line.testbed, case=case, metric=metric
    )
    series_id = session.scalar(named)
    if series_id is None:
        raise NotFound(f'{line.project} has no points for the metric "{metric}" of the case "{case}".')
    points = (
        select(
            Position.position,
            Position.commit_id,
            func.percentile_cont(0.5).within_group(Point.value).label("value"),
            func.min(Point.value).label("low"),
            func.max(Point.value).label("high"),
            func.max(Point.run_id).label("run"),
        )
        .join(Point, Point.commit_id == Position.commit_id)
        .where(Position.branch_id == line.branch_id, Position.position >= (cursor or 0))
        .where(Point.series_id == series_id)
        .group_by(Position.branch_id, Position.position)
        .order_by(Position.position)
        .limit(limit + 1)
        .subquery()
    )
    query = (
        select(points, Commit.sha, Runner.name.label("runner"), Launch.started_at.label("measured_at"))
        .join(Commit, Commit.id == points.c.commit_id)
        .join(Run, Run.id == points.c.run)
        .join(Launch)
        .join(Job)
        .outerjoin(Runner)
        .order_by(points.c.position)
    )
    return page([PointView(**row) for row in session.execute(query).mappings()], limit, lambda p: p.position)
