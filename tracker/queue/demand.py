"""What waits, and for whom. These are asked all the time, so each is one statement on a partial index."""

from collections.abc import Collection
from datetime import datetime, timedelta

from sqlalchemy import BindParameter, ColumnElement, Select, and_, bindparam, func, or_, select, union
from sqlalchemy.orm import Session, aliased

from core.config import Config
from db.models import Commit, Experiment, Job, Project, Runner, Tracking
from tracker.queue.backlog import IN_BACKLOG
from tracker.queue.experiments import QUESTION

GONE_AFTER = timedelta(minutes=10)
STAYING = (QUESTION, "request")
"""Experiments whose jobs stay with one runner, which has their builds, for as long as that one is there."""

Keeper = aliased(Runner)
PROJECTS: BindParameter[list[str]] = bindparam("projects", expanding=True)


def open_jobs(testbed: object, runner_id: object) -> Select[Job]:
    """Those that this runner may take now. Each argument is a value, or a column of an outer query."""
    kept = select(Keeper.id).where(
        Keeper.id == Job.runner_id,
        Keeper.testbed == Experiment.testbed,
        Keeper.seen_at > func.now() - GONE_AFTER,
        Keeper.off_duty.is_(None),
        ~Keeper.paused,
    )
    is_anyones = and_(
        Experiment.purpose != "reference",
        or_(Experiment.purpose.not_in(STAYING), Job.attempts > 0, ~kept.exists()),
    )
    return (
        select(Job)
        .select_from(Job)
        .join(Experiment)
        .join(Project)
        .where(Job.state == "queued", Job.not_before <= func.now(), Experiment.testbed == testbed)
        .where(or_(is_anyones, Job.runner_id == runner_id))
    )


def backlog_on(testbed: object) -> Select[int]:
    waiting = select(Tracking.commit_id).join(Commit).join(Project)
    return waiting.where(IN_BACKLOG, Tracking.testbed == testbed)


def any_work(testbed: object, runner_id: object) -> ColumnElement[bool]:
    sources = open_jobs(testbed, runner_id), backlog_on(testbed)
    return or_(*(source.where(Project.name.in_(PROJECTS)).exists() for source in sources))


WAITING_PROJECTS = union(
    open_jobs(bindparam("testbed"), bindparam("runner")).with_only_columns(Project.name),
    backlog_on(bindparam("testbed")).with_only_columns(Project.name, maintain_column_froms=True),
)
RUNNERS_WITH_WORK = select(Runner.id, Runner.seen_at).where(
    Runner.id == func.any(bindparam("runners")),
    Runner.off_duty.is_(None),
    ~Runner.paused,
    any_work(Runner.testbed, Runner.id),
)


def waiting_projects(session: Session, config: Config, runner: Runner) -> list[str]:
    names = session.scalars(WAITING_PROJECTS, {"testbed": runner.testbed, "runner": runner.id})
    return [name for name in names if name in config.projects]


def runners_with_work(session: Session, config: Config, ids: Collection[int]) -> dict[int, datetime]:
    """Each with the time of its latest request."""
    asked = {"runners": list(ids), "projects": list(config.projects)}
    return dict(session.execute(RUNNERS_WITH_WORK, asked).all())


def count_waiting(session: Session, config: Config, testbed: str, most: int) -> int:
    """Jobs and commits that a new runner could take, counted no further than `most` of each."""
    jobs = open_jobs(testbed, 0).with_only_columns(Job.id)
    capped = (
        each.where(Project.name.in_(config.projects)).limit(most) for each in (jobs, backlog_on(testbed))
    )
    return sum(len(session.scalars(each).all()) for each in capped)
