"""Cron's five fields, in UTC or in a time zone that follows them."""

from datetime import UTC, datetime
from typing import Annotated
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator

FIELDS = 5
ADVICE = 'Write five fields in UTC, like "0 3 * * 1" for Mondays at 03:00, or "0 3 * * 1 Asia/Tokyo"'


def next_time(cron: str, after: datetime) -> datetime | None:
    """In UTC. A time that the change to summer time leaves out comes right after the change."""
    words = cron.split()
    zone = ZoneInfo(words[FIELDS]) if len(words) > FIELDS else UTC
    moment = next(CronSim(" ".join(words[:FIELDS]), after.astimezone(zone)), None)
    return moment.astimezone(UTC) if moment else None


def check_cron(cron: str) -> str:
    words = cron.split()
    if len(words) == FIELDS + 1 and words[-1][0].isalpha():
        check_zone(words[-1])
    elif len(words) != FIELDS:
        raise ValueError(f'"{cron}" is not a cron schedule. {ADVICE}')
    try:
        if next_time(cron, datetime(2000, 1, 1, tzinfo=UTC)) is None:
            raise ValueError(f'"{cron}" is not a cron schedule. {ADVICE}')
    except CronSimError as error:
        raise ValueError(f'"{cron}" is not a cron schedule ({str(error).lower()}). {ADVICE}') from None
    return " ".join(words)


def check_zone(name: str) -> None:
    try:
        ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        meant = [zone for zone in available_timezones() if zone.lower().endswith(name.lower())]
        example = min(meant, default="Europe/Berlin")
        raise ValueError(f'"{name}" is not a time zone. Write it like "{example}"') from None


Cron = Annotated[str, AfterValidator(check_cron)]
