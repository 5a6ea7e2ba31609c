"""Holds idle runners' requests, and answers one as soon as there is a job for it.

However many wait, one query a moment finds those with work. It sees every tracker's writes, and jobs whose
time has come, and needs no listening connection that a restart of Postgres could break.
"""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime

from core.leases import Lease
from db.models import Runner
from tracker.context import Tracker
from tracker.queue.demand import runners_with_work
from tracker.queue.dispatch import lease

LOOK_S = 0.2


@dataclass(eq=False)
class Seat:
    runner: Runner
    token_id: int | None
    has_hung_up: Callable[[], Awaitable[bool]]
    answer: asyncio.Future[Lease | None] = field(default_factory=asyncio.Future)
    offer: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held while a job is being leased for it, so that it does not leave without that job."""


class WaitingRoom:
    def __init__(self, tracker: Tracker) -> None:
        self.tracker = tracker
        self.seats: list[Seat] = []
        """The longest waiting first."""
        self.usher: asyncio.Task[None] | None = None
        self.thread = ThreadPoolExecutor(1, "waiting-room")

    async def wait(self, seat: Seat, seconds: float) -> Lease | None:
        self.seats.append(seat)
        if self.usher is None or self.usher.done():
            self.usher = asyncio.create_task(self.serve())
        try:
            await asyncio.wait([seat.answer], timeout=seconds)
            async with seat.offer:
                self.send_off(seat)
            return seat.answer.result()
        finally:
            self.send_off(seat)

    async def serve(self) -> None:
        while self.seats and not self.tracker.stopping.is_set():
            await asyncio.sleep(LOOK_S)
            try:
                await self.offer_jobs()
            except Exception as error:  # Each request then fails as it would have by itself.
                for seat in list(self.seats):
                    self.send_off(seat, error)
        for seat in list(self.seats):
            self.send_off(seat)

    async def offer_jobs(self) -> None:
        loop, emptied = asyncio.get_running_loop(), set()
        wanted = await loop.run_in_executor(self.thread, self.with_work, [s.runner.id for s in self.seats])
        for seat in [seat for seat in self.seats if wanted.get(seat.runner.id) == seat.runner.seen_at]:
            async with seat.offer:
                if seat.answer.done() or seat.runner.testbed in emptied:
                    continue
                if await seat.has_hung_up():
                    self.send_off(seat)
                    continue
                seat.runner.paused = False  # It may have been resumed since it asked.
                asked = self.tracker, seat.runner, seat.token_id
                if granted := await loop.run_in_executor(self.thread, lease, *asked):
                    self.send_off(seat, granted)
                else:
                    emptied.add(seat.runner.testbed)

    def with_work(self, ids: list[int]) -> dict[int, datetime]:
        with self.tracker.database.transaction() as session:
            return runners_with_work(session, self.tracker.config, ids)

    def send_off(self, seat: Seat, answer: Lease | Exception | None = None) -> None:
        if seat.answer.done():
            return
        self.seats.remove(seat)
        if isinstance(answer, Exception):
            seat.answer.set_exception(answer)
        else:
            seat.answer.set_result(answer)
