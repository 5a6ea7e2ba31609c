"""A cheap way for an open page to learn that it is out of date."""

import hashlib

from sqlalchemy import func, literal_column, select
from sqlalchemy.orm import Session

from db.models import Commit, Job, Launch, Mirror, Note, Project, Regression, Runner, Tracking
from tracker.alerts.evidence import UNFINISHED


def version(session: Session) -> str:
    """Changes with each result, commit, verdict, note and job, and once a minute for the ages shown."""
    verdict = func.concat_ws(
        " ", Regression.state, Regression.triage, Regression.head_id, Regression.note, Regression.bug_url
    )
    parts = (
        select(func.max(Launch.id)),
        select(func.max(Commit.id)),
        select(func.sum(func.hashtext(verdict))),
        select(func.sum(Note.id)),
        select(func.string_agg(literal_column("xmin::text"), " ")).select_from(
            Project
        ),  # Each import writes it.
        select(func.sum(func.hashtext(func.concat(Job.id, Job.state)))).where(Job.state.in_(UNFINISHED)),
        select(func.count()).where(Tracking.state == "queued"),
        select(func.count(Mirror.error)),
        select(func.count()).where(Runner.paused),
        select(func.date_trunc("minute", func.now())),
    )
    row = session.execute(select(*(part.scalar_subquery() for part in parts))).one()
    return hashlib.sha256(repr(tuple(row)).encode()).hexdigest()[:16]
