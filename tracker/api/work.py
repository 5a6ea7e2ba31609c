"""The routes that runners use."""

from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Depends, Path
from pydantic import BaseModel

from core.leases import Lease, Presence, Renewal, Report
from tracker.alerts.judge import judge_or_log
from tracker.api.access import SessionDep, TrackerDep, requires
from tracker.queue import leases
from tracker.queue.results import store_report

Model = TypeVar("Model", bound=BaseModel)
JobId = Annotated[int, Path(ge=1, lt=2**31)]

router = APIRouter(tags=["runners"], dependencies=[Depends(requires("runner"))])


@router.post("/leases", response_model_exclude_unset=True)
def take_lease(presence: Presence, tracker: TrackerDep) -> Lease | None:
    """The next job for this runner's testbed, or null. The lease lasts a minute unless it is renewed."""
    return leases.lease(tracker, storable(presence))


@router.post("/jobs/{job}/renewal", status_code=204)
def renew_lease(job: JobId, renewal: Renewal, session: SessionDep) -> None:
    """409 tells the runner to drop the job."""
    leases.renew(session, job, storable(renewal))


@router.post("/jobs/{job}/report", status_code=204)
def report_job(job: JobId, report: Report, tracker: TrackerDep) -> None:
    """Safe to repeat."""
    with tracker.database.transaction() as session:
        project = store_report(session, tracker.config, job, storable(report))
    # Before the answer, so that a confirmation is in the queue when the runner asks for its next job.
    judge_or_log(tracker, project)


def storable(model: Model) -> Model:
    """Postgres cannot store a NUL, and engines do write them into logs and answers."""

    def clean(value: Any) -> Any:
        if isinstance(value, str):
            return value.replace("\0", "\ufffd")
        if isinstance(value, dict):
            return {clean(key): clean(item) for key, item in value.items()}
        return [clean(item) for item in value] if isinstance(value, list) else value

    return type(model).model_validate(clean(model.model_dump()))
