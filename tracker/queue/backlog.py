"""Keeps the backlog true to the branches: which commits wait, and which are skipped and why."""

from datetime import timedelta

from sqlalchemy import (
    ColumnElement,
    and_,
    case,
    delete,
    exists,
    func,
    literal,
    null,
    or_,
    select,
    true,
    update,
)
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from core import config
from core.config import RELEASES
from core.queue.schedules import Timetable
from db.models import Branch, Commit, Job, Position, Project, Tracking

IGNORED = "It touches only ignored paths."
IN_BACKLOG = and_(Tracking.state == "queued", Tracking.job_id.is_(None))
IS_PASSED_OVER = and_(Tracking.state == "skipped", Tracking.passed_over)


def reconcile_backlog(session: Session, project: Project, settings: config.Project) -> None:
    """Every commit on a branch stands somewhere on every testbed, and no other commit waits."""
    branches = session.scalars(select(Branch).filter_by(project_id=project.id).order_by(Branch.id)).all()
    testbeds = [testbed for testbed in settings.testbeds if settings.cases_on(testbed)]
    for testbed in testbeds:
        timetable = settings.timetable_on(testbed)
        # Before any is added, since branches share commits.
        wanted = {branch: on_schedule(session, branch, testbed, timetable) for branch in branches}
        for branch in branches:
            add_new_commits(session, branch, testbed, wanted[branch], timetable.passing_over())
        for branch in branches:
            take_up_skipped(session, branch, testbed, settings)
    unwanted = delete(Tracking).where(
        Tracking.state == "queued",
        Tracking.commit_id.in_(select(Commit.id).filter_by(project_id=project.id)),
        or_(Tracking.testbed.not_in(testbeds), ~exists().where(Position.commit_id == Tracking.commit_id)),
    )
    waiting = [id for id in session.scalars(unwanted.returning(Tracking.job_id)) if id]
    session.execute(update(Job).where(Job.id.in_(waiting)).values(state="cancelled", lease=None))


def on_schedule(session: Session, branch: Branch, testbed: str, timetable: Timetable) -> ColumnElement[bool]:
    """Which new commits join the backlog. Under an interval or cron, only the backfill, as a first level."""
    if timetable.takes_every_commit or branch.name == RELEASES:
        return true()
    if not timetable.timed:
        return literal(False)
    known = select(func.min(Position.position)).where(on_branch(branch), is_tracked_on(testbed))
    oldest = session.scalar(known)
    return true() if oldest is None else Position.position < oldest


def add_new_commits(
    session: Session, branch: Branch, testbed: str, wanted: ColumnElement[bool], why_not: str
) -> None:
    state = case((Commit.ignored | ~wanted, "skipped"), else_="queued")
    cause = case((Commit.ignored, IGNORED), (~wanted, why_not), else_=null())
    new = select(Commit.id, literal(testbed), state, cause, ~Commit.ignored & ~wanted).join(Position)
    columns = ["commit_id", "testbed", "state", "cause", "passed_over"]
    session.execute(
        insert(Tracking).from_select(columns, new.where(on_branch(branch), ~is_tracked_on(testbed)))
    )


def take_up_skipped(session: Session, branch: Branch, testbed: str, settings: config.Project) -> None:
    """A release is more than its last commit, the oldest gives the first level, and settings change."""
    placed, timetable = select(Position.commit_id).where(on_branch(branch)), settings.timetable_on(testbed)
    ignored = and_(Tracking.state == "skipped", Tracking.cause == IGNORED)
    if branch.name == RELEASES:
        requeue(session, testbed, Tracking.commit_id.in_(placed), ignored | IS_PASSED_OVER)
        return
    if timetable.takes_every_commit or timetable.timed:
        requeue(
            session, testbed, Tracking.commit_id.in_(placed.order_by(Position.position).limit(1)), ignored
        )
    if timetable.takes_every_commit:
        recent = Tracking.queued_at > func.now() - timedelta(seconds=settings.catch_up)
        requeue(session, testbed, Tracking.commit_id.in_(placed), IS_PASSED_OVER, recent)


def requeue(session: Session, testbed: str, *which: ColumnElement[bool]) -> None:
    queued = {"state": "queued", "cause": None, "passed_over": False, "job_id": None, "queued_at": func.now()}
    chosen = update(Tracking).where(Tracking.testbed == testbed, *which)
    session.execute(chosen.values(queued).execution_options(synchronize_session=False))


def on_branch(branch: Branch) -> ColumnElement[bool]:
    return and_(Position.branch_id == branch.id, Position.tracked)


def is_tracked_on(testbed: str) -> ColumnElement[bool]:
    return exists().where(Tracking.commit_id == Position.commit_id, Tracking.testbed == testbed)
