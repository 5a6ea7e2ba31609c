"""Which commits a case is measured at: all, the newest now and then, or only releases."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated

from pydantic import AfterValidator

from core.queue.cron import check_cron, next_time
from core.settings import seconds_in

EVERY_COMMIT = "commits"
RELEASES_ONLY = "releases"
LONGEST_INTERVAL_S = 366 * 86400


def check_schedule(written: str) -> str:
    if written in (EVERY_COMMIT, RELEASES_ONLY):
        return written
    if "*" in written or len(written.split()) > 3:
        return check_cron(written)
    try:
        if 1 <= seconds_in(written) <= LONGEST_INTERVAL_S:
            return "".join(written.split())
    except ValueError:
        pass
    raise ValueError(
        f'"{written}" is not a schedule. Write "{EVERY_COMMIT}", "{RELEASES_ONLY}", an interval like "6h", '
        'or cron, like "0 2 * * *" for each night at 02:00 UTC'
    )


Schedule = Annotated[str, AfterValidator(check_schedule)]


def is_cron(schedule: str) -> bool:
    return " " in schedule


def next_turn(schedule: str, last: datetime) -> datetime | None:
    return next_time(schedule, last) if is_cron(schedule) else last + timedelta(seconds=seconds_in(schedule))


def takes_turn(schedule: str, last: datetime | None, now: datetime, has_news: bool) -> bool:
    """With no new commit, an interval keeps its turn for the next push, and cron's turn passes."""
    if last is None:
        return True
    due = next_turn(schedule, last)
    return due is not None and due <= now and (has_news or is_cron(schedule))


def describe(schedule: str) -> str:
    if schedule in (EVERY_COMMIT, RELEASES_ONLY):
        return "every commit" if schedule == EVERY_COMMIT else "only releases"
    return f'the newest commit at "{schedule}"' if is_cron(schedule) else f"at most one commit in {schedule}"


@dataclass(frozen=True)
class Timetable:
    """A project's cases on one testbed, by schedule."""

    cases: Mapping[str, list[str]]

    @property
    def takes_every_commit(self) -> bool:
        return EVERY_COMMIT in self.cases

    @property
    def timed(self) -> dict[str, list[str]]:
        return {key: names for key, names in self.cases.items() if key not in (EVERY_COMMIT, RELEASES_ONLY)}

    @property
    def all_cases(self) -> list[str]:
        return [name for names in self.cases.values() for name in names]

    @property
    def backlog_cases(self) -> list[str]:
        """For a commit in the backlog: the most frequent kind. The others get jobs of their own."""
        timed = [name for names in self.timed.values() for name in names]
        return self.cases.get(EVERY_COMMIT) or timed or self.all_cases

    @property
    def release_cases(self) -> list[str]:
        """A release is measured with every case. These are the ones that its own job may have left out."""
        rare = [name for key, names in self.cases.items() if key != EVERY_COMMIT for name in names]
        return rare if len(self.cases) > 1 else []

    def passing_over(self) -> str:
        """Why a commit that is on no schedule's turn is skipped."""
        return f"The schedule measures {', and '.join(map(describe, self.cases))}."
