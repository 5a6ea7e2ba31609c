"""An experiment that the tracker repeats."""

from datetime import UTC, datetime
from typing import Annotated

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator

from core.experiments.definition import Definition
from core.settings import Settings


def next_time(schedule: str, after: datetime) -> datetime | None:
    return next(CronSim(schedule, after.astimezone(UTC)), None)


def _checked(schedule: str) -> str:
    advice = 'Write five fields in UTC, like "0 3 * * 1" for Mondays at 03:00'
    try:
        if len(schedule.split()) != 5 or next_time(schedule, datetime(2000, 1, 1, tzinfo=UTC)) is None:
            raise ValueError(f'"{schedule}" is not a cron schedule. {advice}')
    except CronSimError as error:
        raise ValueError(f'"{schedule}" is not a cron schedule ({str(error).lower()}). {advice}') from None
    return schedule


class Scheduled(Settings):
    file: Definition
    """The user writes a path, and what that file defines takes its place when the configuration is read."""
    schedule: Annotated[str, AfterValidator(_checked)]
    testbed: str | None = None
