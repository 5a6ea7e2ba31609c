"""Fetches a project's repository when a webhook hints at it or a poll is due, and queues what is new."""

import logging
from datetime import timedelta

from sqlalchemy import func, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from core import config
from core.errors import did_you_mean
from db import models
from tracker.context import Tracker, lock_project
from tracker.history.branches import Branches, matches
from tracker.history.git import GitError
from tracker.history.mirror import Mirror
from tracker.history.remote import Remote
from tracker.imports.adoption import adopt, hand_over
from tracker.queue.backlog import reconcile_backlog

FETCH_LOCKS = 1

log = logging.getLogger(__name__)


def register_projects(tracker: Tracker) -> None:
    """At start. The configuration may have changed, so everything is fetched and judged again."""
    for name, settings in tracker.config.projects.items():
        with tracker.database.transaction() as session:
            session.execute(insert(models.Project).values(name=name).on_conflict_do_nothing())
            project = lock_project(session, name)
            project.needs_judging = True
            session.execute(insert(models.Mirror).values(project_id=project.id).on_conflict_do_nothing())
            hint(session, name)
            reconcile_backlog(session, project, settings)


def hint(session: Session, project: str) -> None:
    mirror = update(models.Mirror).where(models.Mirror.project_id == models.Project.id)
    session.execute(mirror.where(models.Project.name == project).values(hints=models.Mirror.hints + 1))


def record_pushes(tracker: Tracker, name: str) -> None:
    """One write for any number of deliveries. The other trackers see it, in case one of them is fetching."""
    if name not in tracker.pushed:
        return
    tracker.pushed.discard(name)
    try:
        with tracker.database.transaction() as session:
            hint(session, name)
    except SQLAlchemyError:
        tracker.pushed.add(name)
        raise


def sync_if_due(tracker: Tracker, name: str) -> None:
    record_pushes(tracker, name)
    interval = timedelta(seconds=tracker.config.projects[name].poll_interval)
    fresh = select(models.Mirror).join(models.Project).where(models.Project.name == name)
    fresh = fresh.where(models.Mirror.hints == 0, models.Mirror.fetched_at > func.now() - interval)
    with tracker.database.transaction() as session:
        due = session.scalar(fresh) is None
    if due:
        sync(tracker, name)


def sync(tracker: Tracker, name: str) -> None:
    settings = tracker.config.projects[name]
    with tracker.database.transaction() as session:
        state = session.scalars(select(models.Mirror).join(models.Project).filter_by(name=name)).one()
        if not session.scalar(select(func.pg_try_advisory_xact_lock(FETCH_LOCKS, state.project_id))):
            return
        session.refresh(state)
        try:
            with session.begin_nested():
                problem = follow(session, name, settings, Mirror(tracker.mirror_path(name), tracker.stopping))
        except GitError as error:
            if tracker.stopping.is_set():
                return
            problem = f"Cannot fetch {Remote.of(settings)}: {error}"
        if problem and problem != state.error:
            log.warning("%s: %s", name, problem)
        # A delivery that came during the fetch stays counted, and brings another.
        state.hints = models.Mirror.hints - state.hints
        state.fetched_at = func.clock_timestamp()
        state.error = problem


def fetch_now(tracker: Tracker, name: str, project_id: int) -> None:
    """Only the mirror, and after any fetch that is under way."""
    with tracker.database.transaction() as session:
        session.execute(select(func.pg_advisory_xact_lock(FETCH_LOCKS, project_id)))
        Mirror(tracker.mirror_path(name), tracker.stopping).fetch(Remote.of(tracker.config.projects[name]))


def follow(session: Session, name: str, settings: config.Project, mirror: Mirror) -> str | None:
    if settings.repository:
        mirror.fetch(Remote.of(settings))
    project = lock_project(session, name)
    branches = Branches(session, project, settings, mirror)
    changed, problem = False, None
    if settings.repository:
        adopted = adopt(branches)
        changed = branches.follow_mirror(imported=adopted) or adopted
        changed = hand_over(session, project.id) or changed
        problem = missing_branch(settings.branches, list(mirror.refs("heads")))
    elif settings.versions:
        changed = branches.follow_versions()
    if changed:
        reconcile_backlog(session, project, settings)
        project.needs_judging = True
    return problem


def missing_branch(wanted: list[str], heads: list[str]) -> str | None:
    for pattern in wanted:
        if not any(matches(head, [pattern]) for head in heads):
            return f'The repository has no branch "{pattern}". {did_you_mean(pattern, heads[:50])}'
    return None
