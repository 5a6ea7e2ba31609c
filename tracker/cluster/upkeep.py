"""The tick's part: compares each testbed's Slurm jobs with its queue. An idle one never calls Slurm."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import exists, func, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from core.cluster.allocations import ENDINGS, FROZEN, GONE, PENDING, REFUSED, SUBMITTING, Demand, pause_s
from db.models import Allocation, Cluster, Job, Runner
from tracker.cluster import slurm
from tracker.cluster.endings import end, last_words
from tracker.cluster.submissions import allocate
from tracker.context import Tracker
from tracker.queue.demand import count_waiting
from tracker.queue.runners import IS_THERE

LOOK_EVERY = timedelta(seconds=10)
"""Slurm's controller serves a whole site, and asks not to be polled often."""
MOST_AT_ONCE = 10
OPEN = Allocation.ended_at.is_(None)

log = logging.getLogger(__name__)


def tend_clusters(tracker: Tracker) -> None:
    """Also those that have left the configuration, until their last job has ended."""
    configured = {name for name in tracker.config.testbeds if tracker.config.slurm_on(name)}
    with tracker.database.transaction() as session:
        testbeds = configured | set(session.scalars(select(Allocation.testbed).where(OPEN)))
        for testbed in sorted(testbeds - set(session.scalars(select(Cluster.testbed)))):
            session.execute(insert(Cluster).values(testbed=testbed).on_conflict_do_nothing())
    for testbed in sorted(testbeds):
        # This transaction is the lock. What must outlive a crash is written in others.
        with tracker.database.transaction() as session:
            own = select(Cluster).filter_by(testbed=testbed).with_for_update(skip_locked=True)
            if cluster := session.scalar(own):
                Steward(tracker, cluster, session.scalars(select(func.now())).one()).tend()


@dataclass
class Steward:
    """One testbed, for one tick."""

    tracker: Tracker
    cluster: Cluster
    now: datetime

    def tend(self) -> None:
        cluster = self.cluster
        held = self.allocations()
        if held and (cluster.checked_at is None or self.now - cluster.checked_at >= LOOK_EVERY):
            cluster.checked_at = self.now
            try:
                self.catch_up(held, slurm.listed([each.name for each in held]))
                self.withdraw_surplus()
            except slurm.SlurmError as error:
                self.note(str(error))
                return
            if not cluster.failures:
                cluster.error = None
        if cluster.retry_at <= self.now:
            self.ask_for_more()

    def catch_up(self, held: Sequence[Allocation], listed: dict[str, slurm.Listed]) -> None:
        for allocation in held:
            found = listed.get(allocation.name)
            self.record(allocation, found)
            state = found.state if found else REFUSED if allocation.state == SUBMITTING else GONE
            if found and state in FROZEN:
                slurm.cancel([found.id])
            if state in ENDINGS:
                told = end(self.tracker, allocation, state)
                if not allocation.has_worked and state != REFUSED and self.demand().waiting:
                    log_end = last_words(self.tracker.home, allocation) if found and found.node else ""
                    self.fail(f"{told} It had finished no job. {log_end}".strip())

    def record(self, allocation: Allocation, found: slurm.Listed | None) -> None:
        with self.tracker.database.transaction() as session:
            session.add(allocation)
            if found:
                allocation.slurm_id, allocation.state, allocation.node = found.id, found.state, found.node
                allocation.reason = "" if found.reason == "None" else found.reason
            done = exists().where(Job.token_id == allocation.token_id, Job.state == "done")
            if not allocation.has_worked and session.scalar(select(done)):
                allocation.has_worked, self.cluster.failures, self.cluster.retry_at = True, 0, self.now

    def withdraw_surplus(self) -> None:
        """A job that has started ends by itself, when its runner finds no work."""
        held = self.allocations()
        surplus = max(0, len(held) - self.wanted())
        pending = [each for each in reversed(held) if each.state == PENDING and not each.runner_id]
        if withdrawn := pending[:surplus]:
            slurm.cancel([each.slurm_id or "" for each in withdrawn], only_if_pending=True)
            listed = slurm.listed([each.name for each in withdrawn])
            for each in withdrawn:
                if each.name in listed and listed[each.name].state == "CANCELLED":
                    end(self.tracker, each, "CANCELLED")

    def ask_for_more(self) -> None:
        testbed = self.cluster.testbed
        settings, wanted = self.tracker.config.slurm_on(testbed), self.wanted()
        if settings is None or not wanted:
            return
        # After a failure, one job shows whether the fault is still there.
        for _ in range(min(wanted - len(self.allocations()), 1 if self.cluster.failures else MOST_AT_ONCE)):
            try:
                allocation = allocate(self.tracker, testbed, settings)
            except slurm.SlurmError as error:
                self.fail(str(error))
                return
            log.info("%s: Submitted Slurm job %s.", testbed, allocation.slurm_id)
            if self.cluster.failures:
                self.cluster.retry_at = self.now + timedelta(seconds=pause_s(self.cluster.failures))

    def fail(self, why: str) -> None:
        self.cluster.failures += 1
        self.cluster.retry_at = self.now + timedelta(seconds=pause_s(self.cluster.failures))
        self.note(why)

    def note(self, error: str) -> None:
        if error != self.cluster.error:
            log.warning("%s: %s", self.cluster.testbed, error)
        self.cluster.error = error

    def allocations(self) -> Sequence[Allocation]:
        with self.tracker.database.transaction() as session:
            own = select(Allocation).filter_by(testbed=self.cluster.testbed).where(OPEN)
            return session.scalars(own.order_by(Allocation.id)).all()

    def wanted(self) -> int:
        settings = self.tracker.config.slurm_on(self.cluster.testbed)
        return self.demand().wanted(settings.nodes) if settings else 0

    def demand(self) -> Demand:
        testbed, settings = self.cluster.testbed, self.tracker.config.slurm_on(self.cluster.testbed)
        with self.tracker.database.transaction() as session:
            busy, idle = busy_allocations(session, testbed), idle_elsewhere(session, testbed)
            most = idle + (settings.nodes if settings else 0)
            return Demand(count_waiting(session, self.tracker.config, testbed, most), busy, idle)


def busy_allocations(session: Session, testbed: str) -> int:
    holds = exists().where(Job.token_id == Allocation.token_id, Job.state == "leased")
    return session.scalars(select(func.count()).where(Allocation.testbed == testbed, OPEN, holds)).one()


def idle_elsewhere(session: Session, testbed: str) -> int:
    idle = select(func.count()).where(
        Runner.testbed == testbed,
        IS_THERE,
        Runner.off_duty.is_(None),
        ~Runner.paused,
        ~exists().where(Job.runner_id == Runner.id, Job.state == "leased"),
        ~exists().where(Allocation.runner_id == Runner.id, OPEN),
    )
    return session.scalars(idle).one()
