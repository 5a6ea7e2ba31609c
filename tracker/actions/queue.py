"""Changes to the queue that a person asks for. Each takes the project's lock, and gives the job's id."""

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from core.config import Config
from core.errors import InputError, did_you_mean
from core.queue.turns import Priority
from db.models import Commit, Job, Project, Runner, Tracking
from tracker.alerts.evidence import UNFINISHED
from tracker.context import lock_project
from tracker.queue.experiments import commits_of, enqueue
from tracker.queue.leases import locked_job, set_tracking
from tracker.views.comparisons import Side, joint_jobs
from tracker.views.projects import LineKey, NotFound, find_line

CANCELLED = "Its job was cancelled."
OWN_PURPOSES = ("track", "request")
"""The tracker plans the other jobs itself, and would only plan them again."""


def measure_now(session: Session, config: Config, line: LineKey, commit: Commit) -> int:
    """For a commit that waits, failed or was skipped. It goes ahead of the backlog."""
    project = locked_line(session, config, line)
    tracking = session.get(Tracking, (commit.id, line.testbed), populate_existing=True)
    if tracking is None:
        raise InputError(f"{commit.name} is on no tracked branch of {line.project}.")
    if tracking.state == "measured":
        raise InputError(f"{commit.name} is already measured. For a closer look, compare it with another.")
    job = session.get(Job, tracking.job_id or 0)
    if job is None or job.state not in UNFINISHED:
        rounds = range(config.projects[line.project].rounds)
        job = enqueue(
            session, config, project, line.testbed, "track", [commit.id], Priority.TIP, rounds=rounds
        )
        tracking.state, tracking.cause, tracking.job_id = "queued", None, job.id
    job.priority, job.not_before = Priority.TIP, func.now()
    return job.id


def request_comparison(
    session: Session, config: Config, line: LineKey, base: Commit, head: Commit, rounds: int
) -> int:
    """While the two are being compared, asking again adds nothing. Afterwards it adds rounds."""
    project = locked_line(session, config, line)
    if base.id == head.id:
        raise InputError(f"Both sides are {base.name}. Choose two different commits.")
    earlier = joint_jobs(session, Side(line, base.id), Side(line, head.id))
    for job in earlier:
        if job.state in UNFINISHED and job.experiment.purpose == "request":
            return job.id
    done, ids = sum(job.rounds for job in earlier), [base.id, head.id]
    numbers = range(done, done + rounds)
    return enqueue(
        session, config, project, line.testbed, "request", ids, Priority.REQUEST, rounds=numbers
    ).id


def cancel_job(session: Session, id: int) -> int:
    """A runner that holds the job drops it at its next renewal. A commit is then `skipped`."""
    job = found_job(session, id)
    if job.experiment.investigation_id:
        raise InputError(f"Job {id} is a step of an investigation. Dismiss its regression to stop it.")
    if job.state not in (*UNFINISHED, "cancelled"):
        raise InputError(f"Job {id} has already ended.")
    if job.state != "cancelled":
        job.state, job.lease, job.status, job.finished_at = "cancelled", None, "", func.now()
        job.experiment.project.needs_judging = True
        set_tracking(session, job, "skipped", CANCELLED)
    return id


def retry_job(session: Session, config: Config, id: int) -> int:
    """The old job keeps its logs, and a new one does the work."""
    job = found_job(session, id)
    experiment, commits = job.experiment, commits_of(job)
    if experiment.purpose not in OWN_PURPOSES:
        raise InputError(f"The tracker planned job {id}, and repeats it by itself where that is needed.")
    line = find_line(session, config, experiment.project.name, testbed=experiment.testbed)
    if experiment.purpose == "track":
        return measure_now(session, config, line, commits[0])
    return request_comparison(session, config, line, commits[0], commits[1], job.rounds)


def pause_runner(session: Session, name: str, paused: bool) -> None:
    runners = {runner.name: runner for runner in session.scalars(select(Runner))}
    if name not in runners:
        raise NotFound(f'There is no runner "{name}". {did_you_mean(name, runners)}')
    runners[name].paused = paused


def found_job(session: Session, id: int) -> Job:
    job = locked_job(session, id)
    if job is None:
        raise NotFound(f"There is no job {id}.")
    return job


def locked_line(session: Session, config: Config, line: LineKey) -> Project:
    settings = config.projects.get(line.project)
    if settings is None or line.testbed not in settings.testbeds or not settings.cases_on(line.testbed):
        raise InputError(
            f'The configuration has no cases for {line.project} on the testbed "{line.testbed}".'
        )
    return lock_project(session, line.project)
