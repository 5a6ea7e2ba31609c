"""Brings a project's regressions up to date with its results, under the project's lock."""

import logging

from sqlalchemy import select, update
from sqlalchemy.exc import OperationalError

from db.models import Branch, Commit, Project, Tracking
from tracker.alerts.announcements import announce
from tracker.alerts.breakages import settle_breakages, suspect_breakage
from tracker.alerts.investigations import advance_investigations
from tracker.alerts.line import StoredLine
from tracker.alerts.recoveries import close_recovered
from tracker.alerts.suspicions import raise_suspicions
from tracker.context import Tracker, lock_project

STEPS = (
    advance_investigations,  # What has just ended is known before the series are searched again.
    raise_suspicions,
    advance_investigations,
    settle_breakages,
    suspect_breakage,
    close_recovered,
    announce,
)

log = logging.getLogger(__name__)


def judge_waiting(tracker: Tracker) -> None:
    with tracker.database.transaction() as session:
        names = session.scalars(select(Project.name).where(Project.needs_judging)).all()
    for name in names:
        judge_or_log(tracker, name)


def judge_or_log(tracker: Tracker, name: str) -> None:
    """A fault in judging one project must cost no result, and hold up no other. The tick tries again."""
    try:
        judge(tracker, name)
    except OperationalError:
        raise
    except Exception:
        log.exception("Judging %s failed", name)


def judge(tracker: Tracker, name: str) -> None:
    settings = tracker.config.projects.get(name)
    with tracker.database.transaction() as session:
        project = lock_project(session, name)
        if settings and project.needs_judging:
            for branch in session.scalars(
                select(Branch).filter_by(project_id=project.id).order_by(Branch.id)
            ):
                for testbed in settings.testbeds:
                    line = StoredLine(tracker, session, branch, testbed)
                    for step in STEPS:
                        step(line)
                        session.flush()
                        session.expire_all()
            new = update(Tracking).where(~Tracking.scanned, Tracking.commit_id == Commit.id)
            session.execute(new.where(Commit.project_id == project.id).values(scanned=True))
        project.needs_judging = False
