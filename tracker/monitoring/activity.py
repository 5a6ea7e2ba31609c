"""What this process has done: the requests that it answered, and the steps of its tick."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

METHODS = ("DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT")

ACTIVITY = CollectorRegistry()
ProcessCollector(registry=ACTIVITY)
REQUESTS = Histogram(
    "paceline_http_request_duration_seconds",
    "Until the answer begins.",
    ["method", "route", "status"],
    buckets=(0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30),
    registry=ACTIVITY,
)
STEP_TIME = Counter("paceline_step_seconds", "Spent in each step of the tick.", ["step"], registry=ACTIVITY)
STEP_FAILURES = Counter(
    "paceline_step_failures", "Steps that ended in an error.", ["step"], registry=ACTIVITY
)
STEP_SUCCESS = Gauge(
    "paceline_step_last_success_timestamp_seconds",
    "When each step last ended well.",
    ["step"],
    registry=ACTIVITY,
)


@contextmanager
def timed_step(name: str) -> Iterator[None]:
    start = time.monotonic()
    try:
        with STEP_FAILURES.labels(name).count_exceptions():
            yield
        STEP_SUCCESS.labels(name).set_to_current_time()
    finally:
        STEP_TIME.labels(name).inc(time.monotonic() - start)


class RequestTimer:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start, answered = time.monotonic(), False

        def observe(status: int) -> None:
            # No label holds what a client chose, or a stranger could make series without end.
            method = scope["method"] if scope["method"] in METHODS else "other"
            route = getattr(scope.get("route"), "path", "other")
            REQUESTS.labels(method, route, status).observe(time.monotonic() - start)

        async def answer(message: Message) -> None:
            nonlocal answered
            if message["type"] == "http.response.start":
                answered = True
                observe(message["status"])
            await send(message)

        try:
            await self.app(scope, receive, answer)
        except Exception:
            if scope["type"] == "http" and not answered:
                observe(500)
            raise
