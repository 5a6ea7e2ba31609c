"""A line's series."""

from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.orm import Session

from core.metrics import Better
from db.models import Series
from tracker.views.paging import PAGE, Page, page
from tracker.views.projects import LineKey
from tracker.views.values import metric_of


class SeriesView(BaseModel):
    id: int
    case: str
    metric: str
    unit: str
    better: Better


def list_series(
    session: Session, line: LineKey, cursor: int | None = None, limit: int = PAGE
) -> Page[SeriesView]:
    query = select(Series).filter_by(project_id=line.project_id, testbed=line.testbed)
    rows = session.scalars(query.where(Series.id >= (cursor or 0)).order_by(Series.id).limit(limit + 1))
    views = [
        SeriesView(
            id=s.id,
            case=s.case,
            metric=s.metric,
            unit=s.unit,
            better=metric_of(s.metric, s.unit, s.better).better,
        )
        for s in rows
    ]
    return page(views, limit, lambda series: series.id)
