"""Whose work a free runner takes: first which project's, then which of that project's."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import IntEnum

JOB_IN_HAND_S = 600
"""Counted for each running job, so that runners that are free at the same moment spread over the projects."""


class Priority(IntEnum):
    """Within a project."""

    TIP = 0
    INVESTIGATION = 1
    REQUEST = 2
    GAP = 3


JOBS_BETWEEN_TIPS = {Priority.INVESTIGATION: 6, Priority.REQUEST: 1}
"""Where commits come faster than they are measured, a tip always waits, and would starve all else."""


def job_goes_first(job: Priority, commit: Priority, jobs_since_tip: int) -> bool:
    """Between a project's most urgent job, and the most urgent commit of its backlog."""
    return job <= commit or (commit == Priority.TIP and jobs_since_tip < JOBS_BETWEEN_TIPS.get(job, 0))


@dataclass(frozen=True)
class Account:
    """A project's use of one testbed, as a clock that runs slower the larger its share."""

    project: str
    priority: int
    share: float
    clock_s: float = 0
    """At its latest lease."""
    floor_s: float = 0
    """The slowest clock among those that waited then."""
    used_s: float = 0
    """Runner time since then."""
    running: int = 0


@dataclass(frozen=True)
class Claim:
    """What to write into the project's account if it gets the runner."""

    project: str
    clock_s: float
    floor_s: float


def claims(accounts: Sequence[Account], waiting: Collection[str]) -> list[Claim]:
    """The waiting projects, the most deserving first. This is start-time fair queuing.

    A project that had no work rejoins at the others' floor, so idle time is not saved up to shut them out.
    """
    ordered = []
    for priority in sorted({each.priority for each in accounts if each.project in waiting}, reverse=True):
        peers = [each for each in accounts if each.priority == priority]
        floor_s = max(each.floor_s for each in peers)
        rivals = [each for each in peers if each.project in waiting]
        clocks = {each.project: max(floor_s, each.clock_s + each.used_s / each.share) for each in rivals}
        rivals.sort(
            key=lambda each: (clocks[each.project] + each.running * JOB_IN_HAND_S / each.share, each.clock_s)
        )
        ordered += [Claim(each.project, clocks[each.project], min(clocks.values())) for each in rivals]
    return ordered
