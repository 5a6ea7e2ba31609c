"""The cases that are not measured at every commit, and when each has its next turn."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from core.config import Config
from core.queue.schedules import EVERY_COMMIT, describe, next_turn
from db.models import Branch, Project, ScheduleTurn


@dataclass(frozen=True)
class ScheduleView:
    project: str
    testbed: str
    measures: str
    cases: list[str]
    next_turn: datetime | None
    """None where it waits for a commit or a release, and not for a time."""


def list_case_schedules(session: Session, config: Config) -> list[ScheduleView]:
    key = Project.name, ScheduleTurn.testbed, ScheduleTurn.schedule
    latest = (
        select(*key, func.max(ScheduleTurn.taken_at)).select_from(ScheduleTurn).join(Branch).join(Project)
    )
    taken = {tuple(row[:3]): row[3] for row in session.execute(latest.group_by(*key))}
    now, views = session.scalars(select(func.now())).one(), []
    for name, settings in config.projects.items():
        for testbed in settings.testbeds:
            for schedule, cases in settings.timetable_on(testbed).cases.items():
                if schedule != EVERY_COMMIT:
                    last = taken.get((name, testbed, schedule))
                    due = next_turn(schedule, last) if last else None
                    views.append(
                        ScheduleView(
                            name, testbed, describe(schedule), cases, due if due and due > now else None
                        )
                    )
    return views
