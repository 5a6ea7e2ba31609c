"""Regressions, improvements and breakages."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.orm import Session

from core.alerts.model import Shift
from db.models import Branch, Regression
from reports.findings import headline
from tracker.alerts.records import finding_of, is_open
from tracker.views.paging import PAGE, Page, page
from tracker.views.projects import NotFound

Kind = Literal["regression", "improvement", "breakage"]


class ChangeView(BaseModel):
    case: str
    metric: str
    before: float
    after: float
    ratio: float
    low: float
    high: float
    worse: bool
    gating: bool


class RegressionView(BaseModel):
    id: int
    project: str
    branch: str
    testbed: str
    kind: Kind
    state: Literal["suspected", "confirmed", "located", "unconfirmed", "dismissed", "merged", "recovered"]
    open: bool
    """It still stands, and nobody has accepted or dismissed it."""
    summary: str
    culprit: str | None
    base: str
    head: str
    """The cause lies after `base`, and no later than `head`."""
    reason: str | None
    changes: list[ChangeView]
    recovered_by: str | None
    triage: Literal["acknowledged", "accepted", "dismissed"] | None
    note: str | None
    bug_url: str | None
    created_at: datetime


def list_regressions(
    session: Session, project_id: int, kind: Kind | None = None, cursor: int | None = None, limit: int = PAGE
) -> Page[RegressionView]:
    """Newest first."""
    query = select(Regression).join(Branch).where(Branch.project_id == project_id)
    if kind:
        query = query.where(Regression.kind == kind)
    if cursor is not None:
        query = query.where(Regression.id <= cursor)
    rows = session.scalars(query.order_by(Regression.id.desc()).limit(limit + 1))
    return page([view_regression(row) for row in rows], limit, lambda regression: regression.id)


def find_regression(session: Session, id: int) -> Regression:
    regression = session.get(Regression, id)
    if regression is None:
        raise NotFound(f"There is no regression {id}.")
    return regression


def view_regression(row: Regression) -> RegressionView:
    finding = finding_of(row)
    changes = []
    if finding:
        changes += [view_change(shift, gating=True) for shift in finding.shifts]
        changes += [view_change(shift, gating=False) for shift in finding.other_shifts]
    plain = ("id", "testbed", "kind", "state", "reason", "triage", "note", "bug_url", "created_at")
    return RegressionView(
        **{name: getattr(row, name) for name in plain},
        project=row.branch.project.name,
        branch=row.branch.name,
        open=is_open(row),
        summary=headline(finding) if finding else "The engine is broken",
        culprit=row.culprit.sha if row.culprit else None,
        base=row.base.sha,
        head=row.head.sha,
        changes=changes,
        recovered_by=row.recovered_by.sha if row.recovered_by else None,
    )


def view_change(shift: Shift, gating: bool) -> ChangeView:
    return ChangeView(
        case=shift.key[0],
        metric=shift.key[1],
        before=shift.before,
        after=shift.after,
        ratio=shift.ratio.estimate,
        low=shift.ratio.low,
        high=shift.ratio.high,
        worse=shift.worse,
        gating=gating,
    )
