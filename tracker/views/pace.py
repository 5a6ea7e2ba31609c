"""How long measuring takes, and whether it is over."""

from sqlalchemy import exists, func, or_, select
from sqlalchemy.orm import Session

from db.models import Experiment, Job, Message, Mirror, Project, Tracking

RECENT_JOBS = 20


def seconds_per_commit(session: Session, project: str, testbed: str) -> float | None:
    """The median of the latest tracking jobs, builds included. None before the first."""
    recent = (
        select(func.extract("epoch", Job.finished_at - Job.leased_at).label("seconds"))
        .join(Experiment)
        .join(Project)
        .where(Project.name == project, Experiment.testbed == testbed)
        .where(Experiment.purpose == "track", Job.state == "done")
        .order_by(Job.id.desc())
        .limit(RECENT_JOBS)
        .subquery()
    )
    median = session.scalar(select(func.percentile_cont(0.5).within_group(recent.c.seconds)))
    return None if median is None else float(median)


def is_idle(session: Session) -> bool:
    """Nothing waits to be fetched, measured, judged or mailed."""
    waiting = (
        exists().where((Mirror.hints > 0) | Mirror.fetched_at.is_(None)),
        exists().where(Tracking.state == "queued"),
        exists().where(Job.state.in_(("queued", "leased"))),
        exists().where(Project.needs_judging),
        exists().where(Message.sent_at.is_(None), Message.refused_at.is_(None)),
    )
    return not session.scalar(select(or_(*waiting)))
