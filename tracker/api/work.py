"""The routes that runners use."""

import asyncio
import random
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Depends, Path, Request
from pydantic import BaseModel

from core.leases import STOPPED, Lease, Presence, Renewal, Report
from tracker.alerts.judge import judge_or_log
from tracker.api.access import CallerDep, TrackerDep, requires
from tracker.api.limits import refuse_long_logs
from tracker.queue import leases
from tracker.queue.dispatch import lease
from tracker.queue.results import store_report
from tracker.queue.runners import check_in, take_back_lost
from tracker.queue.waiting_room import Seat, WaitingRoom

Model = TypeVar("Model", bound=BaseModel)
Answer = TypeVar("Answer")
JobId = Annotated[int, Path(ge=1, lt=2**31)]

# Threads of their own, and few. Hundreds of runners that wait for a project's lock would otherwise hold all
# the server's threads and connections, and a slow report must never delay a renewal.
LEASING, RENEWING, REPORTING = (ThreadPoolExecutor(3, name) for name in ("leasing", "renewing", "reporting"))
# Idle runners ask again in herds, and several threads at that work would starve the event loop of the GIL.
ARRIVING = ThreadPoolExecutor(1, "arriving")

router = APIRouter(tags=["runners"], dependencies=[Depends(requires("runner"))])


@router.post("/leases", response_model_exclude_unset=True)
async def take_lease(
    presence: Presence, request: Request, tracker: TrackerDep, caller: CallerDep
) -> Lease | None:
    """The next job for this runner's testbed, or null. The lease lasts a minute unless it is renewed."""

    def exchange() -> Lease | None:
        take_back_lost(tracker, runner, presence, caller.token_id)
        return lease(tracker, runner, caller.token_id)

    runner, has_business = await run_in(
        ARRIVING, lambda: check_in(tracker, storable(presence), caller.token_id)
    )
    granted = await run_in(LEASING, exchange) if has_business else None
    if granted or not presence.wait_s or presence.off_duty == STOPPED:
        return granted
    if not hasattr(request.app.state, "waiting_room"):
        request.app.state.waiting_room = WaitingRoom(tracker)
    room: WaitingRoom = request.app.state.waiting_room
    # Runners that came together, as after a restart, would otherwise ask together for ever.
    wait_s = presence.wait_s * random.uniform(0.5, 1)
    return await room.wait(Seat(runner, caller.token_id, request.is_disconnected), wait_s)


@router.post("/jobs/{job}/renewal", status_code=204)
async def renew_lease(job: JobId, renewal: Renewal, tracker: TrackerDep, caller: CallerDep) -> None:
    """409 tells the runner to drop the job."""

    def renew() -> None:
        with tracker.database.transaction() as session:
            leases.require_holder(session, job, caller.token_id)
            leases.renew(session, job, storable(renewal))

    await run_in(RENEWING, renew)


@router.post("/jobs/{job}/report", status_code=204)
async def report_job(job: JobId, report: Report, tracker: TrackerDep, caller: CallerDep) -> None:
    """Safe to repeat."""

    def store() -> None:
        with tracker.database.transaction() as session:
            leases.require_holder(session, job, caller.token_id)
            project = store_report(session, tracker.config, job, storable(report))
        # Before the answer, so that a confirmation is in the queue when the runner asks for its next job.
        judge_or_log(tracker, project)

    refuse_long_logs(launch.log for launch in report.result.launches)
    await run_in(REPORTING, store)


async def run_in(threads: ThreadPoolExecutor, work: Callable[[], Answer]) -> Answer:
    return await asyncio.get_running_loop().run_in_executor(threads, work)


def storable(model: Model) -> Model:
    """Postgres cannot store a NUL, and engines do write them into logs and answers."""

    def clean(value: Any) -> Any:
        if isinstance(value, str):
            return value.replace("\0", "\ufffd")
        if isinstance(value, dict):
            return {clean(key): clean(item) for key, item in value.items()}
        return [clean(item) for item in value] if isinstance(value, list) else value

    return type(model).model_validate(clean(model.model_dump()))
