"""Sending a case's load in slices, so that another arm can take its turn between any two.

A slice must mean what the same requests mean in a whole run. One user's slice is one conversation. A slice of
several users has unmeasured requests before and after it, so that it starts and ends under the full load. The
slices are then joined end to end into one log, from which the tails are taken as usual.
"""

from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count, pairwise
from math import nan
from statistics import fmean
from time import monotonic
from typing import Any

from core.config.workload import Workload
from runners.load.connections import BRIEFLY_IDLE_S, Pool
from runners.load.request_log import RequestLog
from runners.load.shapes import FAILURES_BEFORE_GIVING_UP, Load, Prepared
from runners.load.supervision import Observer, Turns, get_ready, supervise
from runners.load.target import Dialect
from runners.workloads.conversations import Conversation, Request
from runners.workloads.plan import Plan, Slot

WAVES = 8
"""The fewest conversations for each user in a slice, beside which about two more go unmeasured."""
SLICEABLE = {
    *("concurrency", "turns", "requests", "warmup", "input_tokens", "output_tokens", "prefix_tokens"),
    *("dataset", "encoding", "max_prompt_tokens", "max_context", "seed", "route", "stream", "ignore_eos"),
    *("sampling", "temperature", "top_p", "extra_body", "headers", "slo", "max_error_rate"),
    *("max_truncated_rate", "stall_timeout", "processes"),
    *("json_schema", "tools", "images", "image_size", "documents", "adapters", "mix"),
}
REPEATABLE = {*SLICEABLE, "rate", "arrivals", "burstiness", "think_time", "ramp_up"}
"""The others keep to a clock, and their queues grow over the run, so that only a whole pass is a slice."""
UNALIKE = {"dataset", "mix", "ignore_eos", "json_schema", "tools", "adapters", "sampling", "images"}
"""Settings with which one request may take much more work than another."""
OTHER_WORDS = 3 * 10**9
"""Added to a slot's index, it gives the same lengths and sampling in words that no cache has seen."""


def is_repeatable(workload: Workload) -> bool:
    """A load with any other setting, such as a duration, is sent whole and once."""
    return _settings(workload) <= REPEATABLE


def is_one_request_repeated(workload: Workload) -> bool:
    """Each slice is then the same work in other words, so that any one of them can stand for the median."""
    own, lengths = _settings(workload), (workload.input_tokens, workload.output_tokens)
    is_fixed = not any(isinstance(each, str) for each in lengths)
    return workload.users == 1 and is_fixed and own <= SLICEABLE - UNALIKE


def _settings(workload: Workload) -> set[str]:
    own = set(workload.model_dump(include=set(Workload.model_fields), exclude_defaults=True))
    return own.union(*workload.mix.values()) - {"weight"}


def cut(workload: Workload, conversations: int) -> list[range]:
    if not _settings(workload) <= SLICEABLE:
        return [range(conversations)]
    slices = conversations if workload.users == 1 else max(1, conversations // (WAVES * workload.users))
    return [range(*ends) for ends in pairwise(conversations * each // slices for each in range(slices + 1))]


async def run_in_slices(
    plan: Plan, dialect: Dialect, reuse: bool, cancelled: Callable[[], bool], observer: Observer, turns: Turns
) -> RequestLog:
    """Each pass has words of its own, so that none finds the last one's prompts in a cache."""
    from runners.load.summary import medians_of  # A load that is not sliced starts without NumPy.

    workload, slots, joined = plan.workload, list(plan.slots()), JoinedLog(bool(plan.workload.rate))
    parts, is_alike = cut(workload, len(slots)), is_one_request_repeated(workload)
    pool = (KeptPool if workload.users == 1 and not workload.rate else Pool)(dialect.address, reuse)
    observer.started()
    try:
        for number in count():
            words = replace(plan, salt=f"{plan.salt}/pass {number}") if number else plan
            for part in parts:
                left_at = monotonic()
                if not turns.wait(passes=None if part.start else number):
                    return joined.log
                if monotonic() - left_at > BRIEFLY_IDLE_S:
                    pool.close()  # The server may be about to hang up.
                load = SliceOfLoad(words, dialect, pool, slots, part)
                await get_ready(load, cancelled)
                log = await supervise(load, monotonic(), cancelled, observer.progress)
                pool.resent = 0
                medians = medians_of(log) if is_alike else {}
                turns.measured(_durations(log), medians, joined.add(log, load.handed_over_at))
                if joined.log.failed >= FAILURES_BEFORE_GIVING_UP and not joined.log.succeeded:
                    joined.log.cut_short = "Every request failed"
                if joined.log.cut_short:
                    return joined.log
    finally:
        pool.close()
        observer.ended()
    return joined.log


class KeptPool(Pool):
    """One user keeps one connection from slice to slice, as in a whole run."""

    async def open(self, connections: int) -> None:
        if self.reuse and not self.idle:
            await super().open(connections)

    def close_idle(self) -> None:
        pass

    def close(self) -> None:
        super().close_idle()
        super().close()


class SliceOfLoad(Load):
    def __init__(self, plan: Plan, dialect: Dialect, pool: Pool, slots: Sequence[Slot], part: range) -> None:
        super().__init__(plan, dialect, pool)
        self.handed_over_at: float | None = None
        """When a whole run would have sent the first request of the next slice."""
        self._all, self._part, self._unfinished = slots, part, len(part)
        self._roles: dict[int, tuple[str, Request]] = {}
        """Of the unmeasured requests, by their `id`, which is theirs for as long as they are held here."""
        self._upcoming = self._conversations(plan)

    def _prepared(self) -> Iterator[Prepared]:
        return self._upcoming

    def _conversations(self, plan: Plan) -> Iterator[Prepared]:
        def prepared(slot: Slot, role: str = "", offset: int = 0) -> Prepared:
            turns = plan.conversation(replace(slot, index=slot.index + offset * OTHER_WORDS))
            self._roles |= {id(turn): (role, turn) for turn in turns if role}
            return slot.arrival_s, turns, self.dialect.encode(turns[0])

        slots, part, users = self._all, self._part, self.workload.users
        if users > 1:
            yield from (
                prepared(slot, "before", 1) for slot in slots[max(0, part.start - users) : part.start]
            )
        yield from (prepared(slots[index]) for index in part)
        for slot in slots[part.stop :] if users > 1 else ():
            if not self._unfinished:
                return
            yield prepared(slot, "after", 2 + part.start)

    async def _converse(self, turns: Conversation, encoded: bytes, due: float | None = None) -> bool:
        role, _ = self._roles.get(id(turns[0]), ("", None))
        if role == "after" and self.handed_over_at is None:
            self.handed_over_at = monotonic()
        answered = await super()._converse(turns, encoded, due)
        self._unfinished -= not role
        return answered

    def _record(self, turn: Request, *facts: Any, **named: Any) -> None:
        if id(turn) not in self._roles:
            super()._record(turn, *facts, **named)


class JoinedLog:
    """Each slice starts where the last one would have handed over to it."""

    def __init__(self, has_arrivals: bool) -> None:
        self.log = RequestLog()
        self._has_arrivals = has_arrivals
        self._clock_s = self._weight_s = self._delayed = self._busy_s = 0.0

    def add(self, log: RequestLog, handed_over_at: float | None) -> float:
        """Returns the slice's share of the run's time."""
        span_s = (handed_over_at or log.ended) - log.began if log.requests else 0.0
        shift_s = self._clock_s - log.began if log.requests else 0.0
        for name in ("start", "first", "last"):
            log.columns[name] = array("d", (moment + shift_s for moment in log.columns[name]))
        log.began, log.ended = log.began + shift_s, log.ended + shift_s
        self.log.merge(log)
        # A slice gives its client's load and delay over a second at least, and so does the run.
        self._clock_s += span_s
        self._weight_s += max(span_s, 1.0)
        self._busy_s += log.busy * max(span_s, 1.0)
        self._delayed += log.delay_s * max(span_s, 1.0)
        self.log.busy = self._busy_s / max(self._clock_s, 1.0)
        self.log.delay_s = self._delayed / (self._weight_s if self._has_arrivals else max(self._clock_s, 1.0))
        return span_s


def _durations(log: RequestLog) -> tuple[float, float, float]:
    """A request's mean time to its first token, from there to its last, and in all."""
    if not log.succeeded:
        return nan, nan, nan
    start, first, last = (fmean(log.columns[name]) for name in ("start", "first", "last"))
    return first - start, last - first, last - start
