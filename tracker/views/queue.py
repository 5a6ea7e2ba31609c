"""The runners, the jobs that they hold or wait for, and the backlog of commits."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from pydantic import BaseModel
from sqlalchemy import ColumnElement, exists, func, select
from sqlalchemy.orm import Session, contains_eager, joinedload, undefer

from core.config import Config
from core.leases import LEASE_S, STOPPED
from db.models import Arm, Commit, Experiment, Job, Launch, Project, Runner, Tracking
from tracker.alerts.evidence import UNFINISHED
from tracker.queue.backlog import IN_BACKLOG
from tracker.queue.experiments import title
from tracker.views.pace import seconds_per_commit
from tracker.views.projects import NotFound

NEWEST_WAITING = 5
MOST_JOBS = 100
GIVEN_UP = ("abandoned", "cancelled")
RunnerState = Literal["busy", "idle", "paused", "off duty", "silent"]


class JobSummary(BaseModel):
    id: int
    title: str
    project: str
    testbed: str
    purpose: str
    cases: list[str]
    state: str
    status: str
    """What the runner is doing, or why the job waits."""
    failure: str | None
    runner: str | None
    attempts: int
    created_at: datetime
    leased_at: datetime | None
    finished_at: datetime | None
    log_tail: str
    can_cancel: bool
    can_retry: bool


class RunnerView(BaseModel):
    id: int
    name: str
    testbed: str
    hardware: dict[str, str]
    state: RunnerState
    paused: bool
    off_duty: str | None
    seen_at: datetime
    job: JobSummary | None


@dataclass(frozen=True)
class Backlog:
    project: str
    testbed: str
    commits: int
    newest: list[tuple[str, str, str]]
    """Each one's sha, name and subject."""
    seconds_each: float | None
    runners: int
    """That take jobs now."""

    @property
    def seconds(self) -> float | None:
        known = self.seconds_each is not None and self.runners
        return self.commits * (self.seconds_each or 0) / self.runners if known else None


def list_runners(session: Session) -> list[RunnerView]:
    held = {job.runner: job for job in summaries(session, Job.state == "leased", limit=None)}
    silent = Runner.seen_at < func.now() - timedelta(seconds=LEASE_S)
    plain = ("id", "name", "testbed", "hardware", "paused", "off_duty", "seen_at")
    return [
        RunnerView(
            **{name: getattr(runner, name) for name in plain},
            state=runner_state(runner, is_silent, runner.name in held),
            job=held.get(runner.name),
        )
        for runner, is_silent in session.execute(select(Runner, silent).order_by(Runner.testbed, Runner.name))
    ]


def runner_state(runner: Runner, silent: bool, busy: bool) -> RunnerState:
    if silent and runner.off_duty != STOPPED:
        return "silent"
    if busy:
        return "busy"
    if runner.paused:
        return "paused"
    return "off duty" if runner.off_duty else "idle"


def waiting_jobs(session: Session) -> list[JobSummary]:
    return summaries(session, Job.state == "queued", order=(Job.priority.asc(), Job.id.asc()))


def finished_jobs(session: Session, limit: int) -> list[JobSummary]:
    return summaries(session, Job.state.in_(("done", *GIVEN_UP)), limit=limit)


def tracking_jobs(session: Session, commit_id: int, testbed: str) -> list[JobSummary]:
    """Oldest first. There are several after a retry, or where a schedule has added its cases."""
    own = select(Arm.experiment_id).filter_by(commit_id=commit_id)
    which = Job.experiment_id.in_(own) & (Experiment.purpose == "track") & (Experiment.testbed == testbed)
    return summaries(session, which, order=(Job.id.asc(),))


def summarise_job(session: Session, id: int) -> JobSummary:
    for summary in summaries(session, Job.id == id):
        return summary
    raise NotFound(f"There is no job {id}.")


def summaries(
    session: Session,
    which: ColumnElement[bool],
    order: Sequence[ColumnElement[int]] = (Job.id.desc(),),
    limit: int | None = MOST_JOBS,
) -> list[JobSummary]:
    failure = select(func.min(Launch.failure_cause)).where(Launch.job_id == Job.id).scalar_subquery()
    unmeasured = exists().where(Tracking.job_id == Job.id, Tracking.state.in_(("failed", "skipped")))
    query = select(Job, failure, unmeasured).join(Job.experiment).where(which).order_by(*order).limit(limit)
    loaded = contains_eager(Job.experiment), joinedload(Job.runner), undefer(Job.log_tail)
    plain = ("id", "state", "status", "attempts", "leased_at", "finished_at", "log_tail")
    return [
        JobSummary(
            **{name: getattr(job, name) for name in plain},
            title=title(job),
            project=job.experiment.project.name,
            testbed=job.experiment.testbed,
            purpose=job.experiment.purpose,
            cases=job.experiment.cases,
            created_at=job.experiment.created_at,
            runner=job.runner.name if job.runner else None,
            failure=cause,
            can_cancel=job.state in UNFINISHED and not job.experiment.investigation_id,
            can_retry=is_unmeasured
            or (job.experiment.purpose == "request" and (bool(cause) or job.state in GIVEN_UP)),
        )
        for job, cause, is_unmeasured in session.execute(query.options(*loaded))
    ]


def list_backlogs(session: Session, config: Config, runners: Sequence[RunnerView]) -> list[Backlog]:
    backlogs = []
    for name, settings in config.projects.items():
        for testbed in settings.testbeds:
            waiting = select(Commit).join(Project).where(Project.name == name).join(Tracking)
            waiting = waiting.where(Tracking.testbed == testbed, IN_BACKLOG)
            if commits := session.scalar(waiting.with_only_columns(func.count(Commit.id))):
                newest = session.scalars(waiting.order_by(Commit.id.desc()).limit(NEWEST_WAITING))
                shown = [(commit.sha, commit.name, commit.subject) for commit in newest]
                pace = seconds_per_commit(session, name, testbed)
                backlogs.append(Backlog(name, testbed, commits, shown, pace, on_duty(runners, testbed)))
    return backlogs


def on_duty(runners: Sequence[RunnerView], testbed: str) -> int:
    return sum(r.testbed == testbed and r.state in ("busy", "idle") and not r.paused for r in runners)
