"""A job that a runner holds for a minute at a time: renewing it, and taking it back."""

from datetime import timedelta

from sqlalchemy import ColumnElement, func, select, update
from sqlalchemy.orm import Session

from core.jobs import Deferral
from core.leases import LEASE_S, RENEW_S, Renewal
from db.models import Experiment, Job, Project, Runner, Tracking
from tracker.context import Tracker, lock_project
from tracker.queue.gaps import recall_for_breakage

MOST_ATTEMPTS = 3
UNPUBLISHED_RETRY = timedelta(minutes=2)
UNPUBLISHED_PATIENCE = timedelta(days=1)
LOG_TAIL = 16_000
TIME_TO_RENEW = timedelta(seconds=2 * RENEW_S)


class LeaseLost(Exception):
    """The job has gone to another attempt, or is no longer wanted."""


def locked_job(session: Session, job_id: int) -> Job | None:
    """Under its project's lock, which always comes before any other."""
    name = session.scalar(select(Project.name).join(Experiment).join(Job).where(Job.id == job_id))
    if name is None:
        return None
    lock_project(session, name)
    return session.get(Job, job_id, populate_existing=True, with_for_update={"key_share": True})


def held_job(session: Session, job_id: int, token: str) -> Job:
    """A lease that has lapsed still counts, as long as no other attempt has begun."""
    job = locked_job(session, job_id)
    if job is None or job.lease != token or job.state not in ("leased", "queued", "done"):
        raise LeaseLost
    return job


def require_holder(session: Session, job_id: int, token_id: int | None) -> None:
    """A lease's secret is of no use with another token than the one that took it."""
    if session.scalar(select(Job.token_id).filter_by(id=job_id)) not in (token_id, None):
        raise LeaseLost


def renew(session: Session, job_id: int, renewal: Renewal) -> None:
    """A lease that still stands is renewed without the project's lock, which judging may hold for long."""
    said = {"status": renewal.status[:500], "log_tail": renewal.log_tail[-LOG_TAIL:]}
    own = update(Job).filter_by(id=job_id, lease=renewal.token).returning(Job.runner_id)
    extend = own.values(**said, state="leased", lease_ends_at=func.now() + timedelta(seconds=LEASE_S))
    if (runner_id := session.scalar(extend.where(Job.state == "leased"))) is None:
        job = held_job(session, job_id, renewal.token)
        if job.state == "done":
            raise LeaseLost
        runner_id = session.scalar(extend)
        set_tracking(session, job, "running")
    session.execute(update(Runner).filter_by(id=runner_id).values(seen_at=func.now()))


def expire_leases(tracker: Tracker) -> None:
    """After the tracker was away, the runners that worked on meanwhile get the time to say so."""
    if tracker.uptime() > TIME_TO_RENEW:
        lapsed = (Job.state == "leased") & (Job.lease_ends_at < func.now())
        take_back(tracker, lapsed, "The runner stopped answering during the job.")


def take_back(tracker: Tracker, which: ColumnElement[bool], why: str, *, counts: bool = True) -> None:
    """`counts` says whether the attempt is one of the job's three."""
    lost = select(Job.id).where(which)
    with tracker.database.transaction() as session:
        ids = session.scalars(lost).all()
    for id in ids:
        with tracker.database.transaction() as session:
            job = locked_job(session, id)
            if job and session.scalar(lost.where(Job.id == id)):
                if counts:
                    retry(session, job, why)
                else:
                    defer(session, job, Deferral(reason=why, blame="runner"))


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
    """A job that only adds a schedule's cases to a commit leaves the commit's state as it is."""
    experiment, has_result = job.experiment, state in ("measured", "failed")
    if experiment.purpose != "track":
        return
    own = update(Tracking).filter_by(job_id=job.id)
    session.execute(own.values(state=state, cause=cause, passed_over=False))
    if has_result:
        of_commit = update(Tracking).filter_by(
            commit_id=experiment.arms[0].commit_id, testbed=experiment.testbed
        )
        session.execute(of_commit.values(scanned=False))
    if has_result or state == "skipped":
        recall_for_breakage(session, experiment.project_id, experiment.testbed)
