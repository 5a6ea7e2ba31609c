"""Measures two arms on this machine, a round at a time, until their comparison is settled."""

import time
from collections.abc import Iterator
from itertools import count

from core.alerts.model import Policy
from core.duels import Standing, standing
from core.errors import PacelineError
from core.jobs import Job, Launch, balanced_turns
from runners.executor import execute
from runners.host.host import Host
from runners.progress import Progress


def duel(
    job: Job, host: Host, policy: Policy, progress: Progress, budget_s: float | None
) -> Iterator[Standing]:
    """Yields the standing after each round. No round starts that would overrun the budget."""
    started = time.monotonic()
    launches: list[Launch] = []
    for number in count():
        turns = balanced_turns(len(job.arms), range(number, number + 1))
        result = execute(job.model_copy(update={"turns": turns}), host, progress)
        if result.deferral:
            raise PacelineError(f"Cannot measure now: {result.deferral.reason}")
        launches += result.launches
        now = standing(launches, policy)
        yield now
        next_ends_s = time.monotonic() - started + sum(launch.duration_s for launch in result.launches)
        if not now.comparison.measure_on or (budget_s is not None and next_ends_s > budget_s):
            return
