"""The tick. Each step compares what should exist with what does, so it is safe to repeat or interrupt."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from sqlalchemy.exc import OperationalError

from core.errors import PacelineError
from db.database import first_line
from tracker.alerts.judge import judge_waiting
from tracker.alerts.silence import report_silent_runners, stop_waiting_for_runners
from tracker.context import Tracker
from tracker.experiments.upkeep import tend_experiments
from tracker.history.sync import sync_if_due
from tracker.notify.outbox import deliver
from tracker.queue.leases import expire_leases

TICK_S = 1

log = logging.getLogger(__name__)


def reconcile(tracker: Tracker) -> None:
    expire_leases(tracker)
    stop_waiting_for_runners(tracker)
    judge_waiting(tracker)
    report_silent_runners(tracker)


@contextmanager
def ticking(tracker: Tracker) -> Iterator[None]:
    """Each repository, the mail and the experiments have their own job, so a slow one holds up no other."""
    jobs: list[tuple[Callable[..., None], *tuple[str, ...]]] = [(reconcile,), (deliver,), (tend_experiments,)]
    jobs += [(sync_if_due, name) for name in tracker.config.projects]
    # APScheduler warns whenever a job outlasts its interval, as a fetch often does.
    logging.getLogger("apscheduler").setLevel(logging.ERROR)
    scheduler = BackgroundScheduler(executors={"default": ThreadPoolExecutor(len(jobs))}, timezone=UTC)
    for step, *arguments in jobs:
        scheduler.add_job(
            guarded,
            "interval",
            [step, tracker, *arguments],
            seconds=TICK_S,
            next_run_time=datetime.now(UTC),
            misfire_grace_time=None,
        )
    scheduler.start()
    try:
        yield
    finally:
        scheduler.pause()
        tracker.stopping.set()
        scheduler.shutdown()


def guarded(step: Callable[..., None], tracker: Tracker, *arguments: str) -> None:
    try:
        step(tracker, *arguments)
    except OperationalError as error:
        log.warning("The database does not answer: %s", first_line(error))
        try:
            tracker.database.revive()
        except PacelineError as failure:
            log.error("%s", failure)
