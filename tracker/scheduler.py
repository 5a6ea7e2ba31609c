"""The tick. Each step compares what should exist with what does, so it is safe to repeat or interrupt."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from sqlalchemy.exc import OperationalError

from core.config import Config
from core.errors import PacelineError
from db.database import first_line
from tracker import retention
from tracker.alerts.judge import judge_waiting
from tracker.alerts.silence import report_silent_runners, stop_waiting_for_runners
from tracker.cluster.upkeep import tend_clusters
from tracker.context import Tracker
from tracker.experiments.upkeep import tend_experiments
from tracker.forges.statuses import post_statuses
from tracker.history.sync import sync_if_due
from tracker.monitoring.activity import timed_step
from tracker.notify.outbox import deliver, senders
from tracker.queue.leases import expire_leases
from tracker.queue.upkeep import tend_backlog

TICK_S = 1
FETCH_TICK_S = 0.25
"""Shorter, since a push waits for it before a runner can start."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Step:
    function: Callable[..., None]
    arguments: tuple[str, ...] = ()
    every_s: float = TICK_S

    def run(self, tracker: Tracker) -> None:
        with timed_step(self.function.__name__):
            self.function(tracker, *self.arguments)


def steps(config: Config) -> list[Step]:
    """Each has a thread of its own, so a slow repository, channel or cluster holds up nothing else."""
    return [
        Step(reconcile),
        Step(tend_experiments),
        Step(tend_clusters),
        Step(post_statuses),
        Step(retention.remove_old_logs, every_s=retention.INTERVAL_S),
        *(Step(deliver, (channel,)) for channel in senders(config)),
        *(Step(sync_if_due, (project,), FETCH_TICK_S) for project in config.projects),
    ]


def reconcile(tracker: Tracker) -> None:
    tend_backlog(tracker)
    expire_leases(tracker)
    stop_waiting_for_runners(tracker)
    judge_waiting(tracker)
    report_silent_runners(tracker)


@contextmanager
def ticking(tracker: Tracker) -> Iterator[None]:
    jobs = steps(tracker.config)
    # APScheduler warns whenever a job outlasts its interval, as a fetch often does.
    logging.getLogger("apscheduler").setLevel(logging.ERROR)
    scheduler = BackgroundScheduler(executors={"default": ThreadPoolExecutor(len(jobs))}, timezone=UTC)
    for step in jobs:
        scheduler.add_job(
            guarded,
            "interval",
            [step, tracker],
            seconds=step.every_s,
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


def guarded(step: Step, tracker: Tracker) -> None:
    try:
        step.run(tracker)
    except OperationalError as error:
        log.warning("The database does not answer: %s", first_line(error))
        try:
            tracker.database.revive()
        except PacelineError as failure:
            log.error("%s", failure)
