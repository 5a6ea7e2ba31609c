"""An experiment that the tracker repeats."""

from core.experiments.definition import Definition
from core.queue.cron import Cron
from core.queue.cron import next_time as next_time
from core.settings import Settings


class Scheduled(Settings):
    file: Definition
    """The user writes a path, and what that file defines takes its place when the configuration is read."""
    schedule: Cron
    testbed: str | None = None
