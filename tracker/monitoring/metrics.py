"""`GET /metrics`."""

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from prometheus_client import disable_created_metrics, generate_latest

from tracker.api.access import TrackerDep
from tracker.monitoring.activity import ACTIVITY
from tracker.monitoring.state import State

TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"

disable_created_metrics()  # type: ignore[no-untyped-call]
router = APIRouter(tags=["monitoring"])


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(tracker: TrackerDep) -> PlainTextResponse:
    """The queue, the runners, the outbox and this process, for Prometheus."""
    page = generate_latest(State(tracker)) + generate_latest(ACTIVITY)
    return PlainTextResponse(page, media_type=TEXT_FORMAT)
