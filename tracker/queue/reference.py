"""Has each runner measure one fixed commit again now and then, so that a shift of the machine shows."""

from datetime import timedelta

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from core.alerts.reference import reference_due
from core.config import Config
from core.queue.turns import Priority
from db.models import Arm, Commit, Experiment, Job, Launch, Runner, Tracking
from tracker.context import Tracker
from tracker.queue.experiments import enqueue
from tracker.queue.leases import locked_job

RUNNER_AWAY = timedelta(days=1)


def queue_reference_if_due(session: Session, config: Config, tracked: Job) -> None:
    experiment = tracked.experiment
    own = select(Job).join(Experiment).filter_by(project_id=experiment.project_id, testbed=experiment.testbed)
    own = own.where(Job.runner_id == tracked.runner_id)
    last = session.scalar(own.where(Experiment.purpose == "reference").order_by(Job.id.desc()).limit(1))
    if (last and last.state in ("queued", "leased")) or experiment.project.name not in config.projects:
        return
    since = own.where(Experiment.purpose == "track", Job.id > (last.id if last else 0))
    points, age = session.execute(
        since.with_only_columns(
            func.count(Job.id), func.extract("epoch", func.now() - func.min(Experiment.created_at))
        )
    ).one()
    if not points or not reference_due(points, float(age)):
        return
    commit_id = reference_commit(session, experiment.project_id, experiment.testbed)
    if commit_id is not None:
        job = enqueue(
            session,
            config,
            experiment.project,
            experiment.testbed,
            "reference",
            [commit_id],
            Priority.REQUEST,
            rounds=range(1),
            cases=config.projects[experiment.project.name].timetable_on(experiment.testbed).backlog_cases,
        )
        job.runner_id = tracked.runner_id


def drop_stranded_references(tracker: Tracker) -> None:
    """No other runner can do them, and a node that Slurm gave once may never come again."""
    stranded = select(Job.id).join(Experiment).filter_by(purpose="reference").join(Job.runner)
    stranded = stranded.where(Job.state == "queued", Runner.seen_at < func.now() - RUNNER_AWAY)
    with tracker.database.transaction() as session:
        if (
            (id := session.scalar(stranded.limit(1)))
            and (job := locked_job(session, id))
            and job.state == "queued"
        ):
            job.state, job.lease, job.finished_at = "cancelled", None, func.now()
            job.status = "Its runner has been away for a day."


def reference_commit(session: Session, project_id: int, testbed: str) -> int | None:
    """The first commit that was measured, for as long as it still works."""
    failed = (
        select(Arm.commit_id).join(Experiment).join(Job).join(Launch).where(Launch.failure_kind.is_not(None))
    )
    failed = failed.where(
        Experiment.project_id == project_id, Experiment.testbed == testbed, Experiment.purpose == "reference"
    )
    measured = select(Tracking.commit_id).filter_by(testbed=testbed, state="measured").join(Commit)
    measured = measured.where(
        Commit.project_id == project_id, Commit.id.not_in(failed), Tracking.job_id.is_not(None)
    )
    return session.scalar(measured.order_by(Tracking.job_id).limit(1))
