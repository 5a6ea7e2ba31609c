"""Brings a project's regressions up to date with its results, under the project's lock."""

import logging
from collections.abc import Callable, Iterable

from sqlalchemy import select, update
from sqlalchemy.exc import OperationalError

from core.config import IMPORTED
from db.models import Branch, Commit, Project, Tracking
from tracker.alerts.announcements import announce
from tracker.alerts.breakages import settle_breakages, suspect_breakage
from tracker.alerts.imported import imported_lines, search_imported
from tracker.alerts.investigations import advance_investigations
from tracker.alerts.line import StoredLine
from tracker.alerts.recoveries import close_recovered, dismiss_rewritten
from tracker.alerts.suspicions import raise_suspicions
from tracker.context import Tracker, lock_project
from tracker.forges.pull_requests import follow_pull_requests

STEPS = (
    advance_investigations,  # What has just ended is known before the series are searched again.
    raise_suspicions,
    advance_investigations,
    settle_breakages,
    suspect_breakage,
    dismiss_rewritten,
    close_recovered,
    announce,
)
IMPORTED_STEPS = (dismiss_rewritten, announce)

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
    """While an import is under way, its project's imported lines wait. The import asks again at its end."""
    search_imported(tracker, name, wait=False)
    settings = tracker.config.settings_of(name)
    with tracker.database.transaction() as session:
        project = lock_project(session, name)
        if not project.needs_judging:
            return
        branches = select(Branch).filter_by(project_id=project.id).where(Branch.name != IMPORTED)
        for branch in session.scalars(branches.order_by(Branch.id)).all():
            for testbed in settings.testbeds:
                take(STEPS, StoredLine(tracker, session, branch, testbed))
        for line in imported_lines(tracker, session, project):
            take(IMPORTED_STEPS, line)
        new = update(Tracking).where(~Tracking.scanned, Tracking.testbed.in_(settings.testbeds))
        new = new.where(Tracking.commit_id == Commit.id, Commit.project_id == project.id)
        session.execute(new.values(scanned=True).execution_options(synchronize_session=False))
        if name in tracker.config.projects:
            follow_pull_requests(tracker, session, project)
        project.needs_judging = False


def take(steps: Iterable[Callable[[StoredLine], None]], line: StoredLine) -> None:
    for step in steps:
        step(line)
        line.session.flush()
        line.session.expire_all()
