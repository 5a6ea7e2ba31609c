"""Carries out the planner's jobs one after another."""

from collections.abc import Callable

from core.errors import PacelineError
from core.experiments.definition import Definition
from core.experiments.planner import next_job
from core.jobs import Launch
from runners.executor import execute
from runners.experiments.journal import Journal
from runners.host.host import Host
from runners.progress import Progress


def conduct(
    definition: Definition,
    host: Host,
    journal: Journal,
    on_status: Callable[[str], None] = lambda _: None,
    on_launch: Callable[[Launch], None] = lambda _: None,
) -> None:
    """Goes on from wherever the journal ends."""

    def keep(launch: Launch) -> None:
        journal.add(launch)
        on_launch(launch)

    while job := next_job(definition, journal.launches, "experiment"):
        progress = Progress(on_status=on_status, on_launch=keep, on_checkpoint=journal.checkpoint)
        result = execute(job, host, progress)
        if result.deferral:
            raise PacelineError(f"Cannot measure now: {result.deferral.reason}")
