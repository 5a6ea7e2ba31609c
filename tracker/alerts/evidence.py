"""Reads finished jobs as evidence."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import select, update
from sqlalchemy.orm import Session, selectinload

from core.alerts.model import Evidence
from core.statistics.scale import Key
from db.models import Experiment, Investigation, Job, Launch

UNFINISHED = ("queued", "leased")


def jobs_of(session: Session, investigation_id: int | None) -> Sequence[Job]:
    query = select(Job).join(Experiment).where(Experiment.investigation_id == (investigation_id or 0))
    return session.scalars(query.order_by(Job.id)).all()


def cancel_jobs(session: Session, investigation: Investigation) -> None:
    ids = [job.id for job in jobs_of(session, investigation.id) if job.state in UNFINISHED]
    session.execute(update(Job).where(Job.id.in_(ids)).values(state="cancelled", lease=None))


def launches_of(session: Session, job: Job) -> Sequence[Launch]:
    query = select(Launch).filter_by(job_id=job.id).options(selectinload(Launch.runs))
    return session.scalars(query.order_by(Launch.id)).all()


def values_of(launch: Launch) -> dict[Key, float]:
    return {
        (run.case, name): v["value"] for run in launch.runs if run.valid for name, v in run.metrics.items()
    }


def evidence_of(session: Session, job: Job, positions: dict[int, int]) -> Evidence:
    """One job's rounds: they ran on one runner, in one attempt, so they may be paired."""
    places = [positions[arm.commit_id or 0] for arm in job.experiment.arms]
    rounds: dict[int, dict[int, dict[Key, float]]] = defaultdict(dict)
    failed = set(places) if job.state == "abandoned" else set()
    for launch in launches_of(session, job):
        if launch.failure_kind:
            failed.add(places[launch.arm])
        else:
            rounds[launch.round].setdefault(places[launch.arm], {}).update(values_of(launch))
    return Evidence(tuple(rounds[number] for number in sorted(rounds)), frozenset(failed), str(job.runner_id))
