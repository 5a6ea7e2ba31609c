"""A project's settings that decide what is queued, and how soon it runs."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

from core.cases import Case
from core.queue.schedules import EVERY_COMMIT, RELEASES_ONLY, Schedule, Timetable
from core.settings import Seconds, Settings

DAY_S = 86400


class Scheduling(Settings):
    schedule: Schedule = EVERY_COMMIT
    """For the cases that have none of their own."""
    catch_up: Annotated[Seconds, Field(le=36500 * DAY_S)] = 7 * DAY_S
    """How long a commit may wait in the backlog."""
    priority: int = 0
    share: Annotated[float, Field(ge=0.001, le=1000)] = 1
    """Of the runners' time, in proportion to the other waiting projects of the same priority."""

    def timetable(self, cases: Mapping[str, Case]) -> Timetable:
        names: dict[str, list[str]] = {}
        for name, case in cases.items():
            names.setdefault(case.schedule or self.schedule, []).append(name)
        return Timetable(names)

    def check_schedules(self, cases: Mapping[str, Case], *, has_tags: bool, has_versions: bool) -> None:
        timetable = self.timetable(cases)
        if RELEASES_ONLY in timetable.cases and not (has_tags or has_versions):
            raise ValueError(f'the schedule "{RELEASES_ONLY}" needs the tags to track. Add tags = ["v*"]')
        if timetable.timed and has_versions:
            raise ValueError('each of the "versions" is measured once, so no schedule applies. Remove it')
