"""Watching a load while it runs: for a hung server, a caller who cancels, and a client that lags."""

import asyncio
import gc
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from time import monotonic, thread_time
from typing import Any, NamedTuple, Protocol, TypeVar

import uvloop

from runners.load.connections import Pool, allow_many_connections
from runners.load.replies import ReplyReader
from runners.load.request_log import RequestLog, Timing
from runners.load.shapes import Load

TICK_S = 0.025
TIMER_GRAIN_S = 0.001
REPORT_EVERY_S = 0.5
INTERRUPTED = "The run was interrupted"

Result = TypeVar("Result")


class LoadProgress(NamedTuple):
    requests: int = 0
    failed: int = 0
    output_tokens: int = 0


class MemoryReading(NamedTuple):
    """Of the engine. Zero where it is not known."""

    time_s: float
    host_bytes: float
    gpu_bytes: float


class Turns(Protocol):
    """How a load shares the machine with the same load of another arm."""

    def wait(self, passes: int | None) -> bool:
        """Blocks until the next slice is due. Before a pass it gets the number so far, and may say no."""

    def measured(self, durations: Sequence[float], medians: Mapping[str, float], seconds: float) -> None:
        """A slice has ended."""


@dataclass(frozen=True)
class Observer:
    """Called in the measuring thread, so each must return at once."""

    started: Callable[[], object] = lambda: None
    """Warm-up is over, and the first measured request is about to leave."""
    ended: Callable[[], object] = lambda: None
    """Always follows `started`."""
    progress: Callable[[LoadProgress], object] = lambda _: None
    turns: Turns | None = None
    memory: Callable[[], Sequence[MemoryReading]] = list
    """Asked once the load has ended, on the monotonic clock."""


class Patience:
    """Tells when a server has gone too long without a token. Pings and endless replies do not count."""

    def __init__(self, pool: Pool, limit_s: float) -> None:
        self._pool, self._limit_s = pool, limit_s
        self._heard_at = monotonic()

    def spent(self, last_reply_at: float) -> bool:
        now = monotonic()
        if now - self._heard_at > self._limit_s:  # Only then is it worth looking at every stream.
            tokens_at = [each.times[min(len(each.times), each.most_chunks) - 1] for each in self._begun()]
            self._heard_at = max(self._heard_at, last_reply_at, *tokens_at)
        return now - self._heard_at > self._limit_s

    def renew(self) -> None:
        self._heard_at = monotonic()

    @property
    def complaint(self) -> str:
        if any(len(each.times) > each.most_chunks for each in self._begun()):
            return f"A reply ran far past its length limit, and had not ended {self._limit_s:g} s later"
        return f"The server sent no token for {self._limit_s:g} s"

    def _begun(self) -> list[ReplyReader]:
        return [each.reply for each in self._pool.connections if each.reply and each.reply.times]


async def supervise(
    load: Load, start: float, cancelled: Callable[[], bool], report: Callable[[LoadProgress], object]
) -> RequestLog:
    request_log, limit_s = load.request_log, load.workload.stall_timeout
    patience = Patience(load.pool, limit_s)
    running = asyncio.create_task(load.run(start))
    cpu_before, reported_at, waited = thread_time(), start, 0.0
    while not running.done() and not request_log.cut_short:
        before = monotonic()
        await asyncio.wait([running], timeout=TICK_S)
        now = monotonic()
        # Whatever came during a stall waited half of it on average, and a longer stall catches more.
        waited += max(0.0, now - before - TICK_S - TIMER_GRAIN_S) ** 2 / 2
        if not load.in_flight or now - before > limit_s / 2:
            patience.renew()
        if running.done():
            break
        if cancelled():
            request_log.cut_short = INTERRUPTED
        elif patience.spent(request_log.ended):
            request_log.cut_short, request_log.stalled = patience.complaint, True
        elif now - reported_at > REPORT_EVERY_S:
            reported_at = now
            report(
                LoadProgress(request_log.requests, request_log.failed, request_log.tallies["output_tokens"])
            )
    elapsed_s = max(monotonic() - start, 1.0)  # Too short a run says little about the client.
    request_log.busy = (thread_time() - cpu_before) / elapsed_s
    request_log.delay_s = max(
        waited / elapsed_s, load.lateness_s / max(1, request_log.requests + load.in_flight)
    )
    await end(running)
    request_log.tallies["resent"] += load.pool.resent
    if request_log.stalled:
        for _ in range(load.in_flight):
            request_log.add(Timing(start, monotonic(), error="no reply"))
    else:
        request_log.tallies["unfinished"] += load.in_flight
    return request_log


async def end(task: "asyncio.Task[Any]") -> None:
    """Cancel it if it still runs, and raise whatever else went wrong in it."""
    task.cancel()
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()


async def get_ready(load: Load, cancelled: Callable[[], bool]) -> None:
    """Connections that the server is too slow to accept are left for the load to open."""
    opening = asyncio.create_task(load.get_ready())
    deadline = monotonic() + min(load.workload.stall_timeout, 10)
    while not opening.done() and not cancelled() and monotonic() < deadline:
        await asyncio.wait([opening], timeout=TICK_S)
    await end(opening)


def run_loop(work: Coroutine[Any, Any, Result]) -> Result:
    """On a loop of its own, in any thread. A full garbage collection would pass for a slow token."""
    allow_many_connections()
    gc.freeze()
    try:
        return uvloop.run(work)
    finally:
        gc.unfreeze()
