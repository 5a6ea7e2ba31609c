"""A line's commits, and where each stands."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.orm import Session

from db.models import Commit, Position, Tracking
from tracker.views.paging import PAGE, Page, page
from tracker.views.projects import LineKey


class CommitView(BaseModel):
    sha: str
    position: int
    """Its index in the branch's first-parent history."""
    state: Literal["queued", "running", "measured", "failed", "skipped"]
    cause: str | None
    """Why it failed or was skipped."""
    subject: str
    author: str
    committed_at: datetime | None
    tag: str | None
    job: int | None
    """Whose launches hold its runs and logs."""


def list_commits(
    session: Session, line: LineKey, cursor: int | None = None, limit: int = PAGE
) -> Page[CommitView]:
    """Newest first."""
    query = (
        select(Commit.sha, Commit.subject, Commit.author, Commit.committed_at, Commit.tag, Position.position)
        .add_columns(Tracking.state, Tracking.cause, Tracking.job_id.label("job"))
        .select_from(Position)
        .join(Commit)
        .join(Tracking)
        .where(Position.branch_id == line.branch_id, Tracking.testbed == line.testbed)
        .order_by(Position.position.desc())
        .limit(limit + 1)
    )
    rows = session.execute(query if cursor is None else query.where(Position.position <= cursor)).mappings()
    return page([CommitView(**row) for row in rows], limit, lambda commit: commit.position)
