"""Chooses a free runner's next job, and leases it."""

import secrets
from datetime import timedelta

from psycopg.errors import LockNotAvailable
from sqlalchemy import exists, func, select, text
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from core.config import Config
from core.leases import LEASE_S, Lease
from core.queue.investigations import Rank, rank
from core.queue.turns import Claim, Priority, job_goes_first
from db.models import Experiment, Investigation, Job, Project, Regression, Runner, Tracking
from tracker.alerts.records import SUSPICION
from tracker.context import Tracker, lock_project
from tracker.queue.demand import open_jobs, waiting_projects
from tracker.queue.experiments import QUESTION, enqueue, job_for_runner, title
from tracker.queue.gaps import next_commit
from tracker.queue.leases import set_tracking
from tracker.queue.questions import question_for_runner
from tracker.queue.shares import charge, claims_on, jobs_since_tip

PATIENCE = text("SET LOCAL lock_timeout = '5s'")
"""A long import holds its project's lock, and must not keep the runners from the other projects."""


def lease(tracker: Tracker, runner: Runner, token_id: int | None) -> Lease | None:
    """For a runner as it checked in."""
    if runner.off_duty or runner.paused:
        return None
    with tracker.database.transaction() as session:
        waiting = waiting_projects(session, tracker.config, runner)
        claims = claims_on(session, tracker.config, runner.testbed, waiting) if waiting else []
    for claim in claims:
        try:
            with tracker.database.transaction() as session:
                if granted := lease_from(session, tracker.config, claim, runner, token_id):
                    return granted
        except OperationalError as error:
            if not isinstance(error.orig, LockNotAvailable):
                raise
    return None


def lease_from(
    session: Session, config: Config, claim: Claim, runner: Runner, token_id: int | None
) -> Lease | None:
    session.execute(PATIENCE)
    project = lock_project(session, claim.project)
    # A runner that has asked again since, perhaps another tracker, no longer listens for this answer.
    listens = select(Runner.id).filter_by(id=runner.id, seen_at=runner.seen_at).with_for_update(read=True)
    job = next_job(session, config, project, runner) if session.scalar(listens) else None
    if job is None:
        return None
    job.state, job.runner_id, job.token_id, job.status, job.log_tail = "leased", runner.id, token_id, "", ""
    job.attempts += 1
    job.lease = secret = secrets.token_urlsafe()
    job.leased_at = func.now()
    job.lease_ends_at = func.now() + timedelta(seconds=LEASE_S)
    set_tracking(session, job, "running")
    charge(session, job, claim)
    asked = job.experiment.purpose == QUESTION
    work = question_for_runner(session, job) if asked else job_for_runner(config, job)
    work.hidden = config.runner.hidden
    return Lease(job_id=job.id, token=secret, title=title(job), job=work)


def next_job(session: Session, config: Config, project: Project, runner: Runner) -> Job | None:
    """A commit in the backlog becomes a job only now, when it is known which gap is the widest."""
    testbed, settings = runner.testbed, config.projects[project.name]
    job = most_urgent_job(session, project, runner, settings.smallest_change)
    commit = next_commit(session, project.id, testbed)
    if commit is None or (
        job
        and job_goes_first(
            Priority(job.priority), commit.priority, jobs_since_tip(session, project.id, testbed)
        )
    ):
        return job
    rounds, cases = range(settings.rounds), settings.timetable_on(testbed).backlog_cases
    job = enqueue(
        session,
        config,
        project,
        testbed,
        "track",
        [commit.commit_id],
        commit.priority,
        rounds=rounds,
        cases=cases,
    )
    session.get_one(Tracking, (commit.commit_id, testbed)).job_id = job.id
    return job


def most_urgent_job(session: Session, project: Project, runner: Runner, tolerance: float) -> Job | None:
    queued = open_jobs(runner.testbed, runner.id).where(Experiment.project_id == project.id)
    first = session.scalar(queued.order_by(Job.priority, Job.id).limit(1))
    if first is None or first.priority != Priority.INVESTIGATION:
        return first
    confirmed = exists().where(
        Regression.investigation_id == Investigation.id, Regression.state == "confirmed"
    )
    steps = queued.add_columns(Investigation.suspicion, confirmed).where(Job.priority == first.priority)
    steps = steps.outerjoin(Investigation, Investigation.id == Experiment.investigation_id)
    ranks: dict[Job, Rank] = {
        job: rank(stored and SUSPICION.validate_python(stored), tolerance, is_confirmed, job.first_round)
        for job, stored, is_confirmed in session.execute(steps.order_by(Investigation.id, Job.id))
    }
    return min(ranks, key=ranks.__getitem__, default=None)
