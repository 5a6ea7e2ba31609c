"""Hands jobs to runners for a minute at a time, and takes back those that lapse."""

import secrets
from datetime import timedelta

from sqlalchemy import ColumnElement, func, select, update
from sqlalchemy.orm import Session

from core.config import Config
from core.jobs import Deferral
from core.leases import LEASE_S, Lease, Presence, Renewal
from db.models import Experiment, Job, Project, Runner, Tracking
from tracker.context import Tracker, lock_project
from tracker.queue.backlog import next_commit, projects_with_backlog
from tracker.queue.experiments import QUESTION, enqueue, job_for_runner, title
from tracker.queue.questions import open_to, question_for_runner
from tracker.queue.runners import check_in

MOST_ATTEMPTS = 3
UNPUBLISHED_RETRY = timedelta(minutes=2)
UNPUBLISHED_PATIENCE = timedelta(days=1)
LOG_TAIL = 16_000


class LeaseLost(Exception):
    """The job has gone to another attempt, or is no longer wanted."""


def lease(tracker: Tracker, presence: Presence) -> Lease | None:
    with tracker.database.transaction() as session:
        runner = check_in(session, tracker.config, presence)
    # A runner does one job at a time, so one that asks for more has lost what it held.
    take_back(tracker, Job.runner_id == runner.id, f"The runner {runner.name} restarted during the job.")
    if presence.off_duty or runner.paused:
        return None
    with tracker.database.transaction() as session:
        job = next_job(session, tracker.config, runner)
        if job is None:
            return None
        job.state, job.runner_id, job.status, job.log_tail = "leased", runner.id, "", ""
        job.attempts += 1
        job.lease = token = secrets.token_urlsafe()
        job.leased_at = func.now()
        job.lease_ends_at = func.now() + timedelta(seconds=LEASE_S)
        set_tracking(session, job, "running")
        asked = job.experiment.purpose == QUESTION
        work = question_for_runner(session, job) if asked else job_for_runner(tracker.config, job)
        return Lease(job_id=job.id, token=token, title=title(job), job=work)


def next_job(session: Session, config: Config, runner: Runner) -> Job | None:
    """A commit in the backlog becomes a job only now, when it is known which gap is the widest."""
    testbed = runner.testbed
    queued = (
        select(Job)
        .join(Experiment)
        .join(Project)
        .where(Job.state == "queued", Job.not_before <= func.now())
        .where(Experiment.testbed == testbed, Project.name.in_(config.projects))
        .where((Experiment.purpose != "reference") | (Job.runner_id == runner.id), open_to(runner))
        .order_by(Job.priority, Job.id)
        .limit(1)
    )
    wanted = {name for name in projects_with_backlog(session, testbed) if name in config.projects}
    if first := session.scalar(queued):
        wanted.add(first.experiment.project.name)
    projects = {name: lock_project(session, name) for name in sorted(wanted)}
    job = session.scalar(queued.where(Project.name.in_(wanted)).execution_options(populate_existing=True))
    candidates = [(found, name) for name in projects if (found := next_commit(session, name, testbed))]
    if not candidates:
        return job
    last_served = {name: newest_experiment(session, projects[name]) for _, name in candidates}
    best, name = min(candidates, key=lambda pair: (pair[0].priority, last_served[pair[1]]))
    if job and job.priority <= best.priority:
        return job
    rounds = range(config.projects[name].rounds)
    job = enqueue(
        session, config, projects[name], testbed, "track", [best.commit_id], best.priority, rounds=rounds
    )
    session.get_one(Tracking, (best.commit_id, testbed)).job_id = job.id
    return job


def newest_experiment(session: Session, project: Project) -> int:
    return session.scalar(select(func.max(Experiment.id)).filter_by(project_id=project.id)) or 0


def locked_job(session: Session, job_id: int) -> Job | None:
    """Under its project's lock, which always comes before any other."""
    name = session.scalar(select(Project.name).join(Experiment).join(Job).where(Job.id == job_id))
    if name is None:
        return None
    lock_project(session, name)
    return session.get(Job, job_id, populate_existing=True)


def held_job(session: Session, job_id: int, token: str) -> Job:
    """A lease that has lapsed still counts, as long as no other attempt has begun."""
    job = locked_job(session, job_id)
    if job is None or job.lease != token or job.state not in ("leased", "queued", "done"):
        raise LeaseLost
    return job


def renew(session: Session, job_id: int, renewal: Renewal) -> None:
    job = held_job(session, job_id, renewal.token)
    if job.state == "done":
        raise LeaseLost
    job.state, job.status, job.log_tail = "leased", renewal.status[:500], renewal.log_tail[-LOG_TAIL:]
    job.lease_ends_at = func.now() + timedelta(seconds=LEASE_S)
    set_tracking(session, job, "running")
    session.execute(update(Runner).filter_by(id=job.runner_id).values(seen_at=func.now()))


def expire_leases(tracker: Tracker) -> None:
    take_back(tracker, Job.lease_ends_at < func.now(), "The runner stopped answering during the job.")


def take_back(tracker: Tracker, which: ColumnElement[bool], why: str) -> None:
    lost = select(Job.id).where(Job.state == "leased", which)
    with tracker.database.transaction() as session:
        ids = session.scalars(lost).all()
    for id in ids:
        with tracker.database.transaction() as session:
            job = locked_job(session, id)
            if job and session.scalar(lost.where(Job.id == id)):
                retry(session, job, why)


def retry(session: Session, job: Job, why: str) -> None:
    if job.attempts >= MOST_ATTEMPTS:
        abandon(session, job, "failed", f"{why} Gave up after {job.attempts} attempts.")
    else:
        job.state, job.status = "queued", why
        set_tracking(session, job, "queued")


def defer(session: Session, job: Job, deferral: Deferral) -> None:
    """No fault of the job's, so the attempt does not count."""
    job.state, job.status, job.lease = "queued", deferral.reason, None
    job.attempts -= 1
    set_tracking(session, job, "queued")
    if deferral.blame == "arm":
        now = session.scalars(select(func.now())).one()
        job.not_before = now + UNPUBLISHED_RETRY
        if now - job.experiment.created_at > UNPUBLISHED_PATIENCE:
            abandon(session, job, "skipped", f"Still not published after a day: {deferral.reason}")


def abandon(session: Session, job: Job, state: str, why: str) -> None:
    job.state, job.status, job.finished_at = "abandoned", why, func.now()
    job.experiment.project.needs_judging = True
    set_tracking(session, job, state, why)


def set_tracking(session: Session, job: Job, state: str, cause: str | None = None) -> None:
    scanned = state not in ("measured", "failed")
    session.execute(
        update(Tracking).filter_by(job_id=job.id).values(state=state, cause=cause, scanned=scanned)
    )
