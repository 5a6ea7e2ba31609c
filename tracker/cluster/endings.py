"""Cleans up after a Slurm job: its token is revoked, its work goes back, and its runner has stopped."""

import logging
from pathlib import Path

from sqlalchemy import exists, func, select, update

from core.cluster.allocations import ENDINGS, costs_an_attempt
from core.leases import STOPPED
from core.secrecy import mask
from db.models import Allocation, Job, Runner, Token
from tracker.cluster.submissions import log_of
from tracker.context import Tracker
from tracker.queue.leases import take_back

log = logging.getLogger(__name__)


def end(tracker: Tracker, allocation: Allocation, ending: str) -> str:
    """Says what happened. Safe to repeat."""
    told = (
        f"{f'Slurm job {allocation.slurm_id}' if allocation.slurm_id else 'A Slurm job'} {ENDINGS[ending]}."
    )
    its_own = Job.token_id == allocation.token_id
    with tracker.database.transaction() as session:
        session.execute(
            update(Token).filter_by(id=allocation.token_id, revoked_at=None).values(revoked_at=func.now())
        )
        counts = costs_an_attempt(ending, session.scalars(select(func.count()).where(its_own)).one())
    if counts and ending == "TIMEOUT":
        told += " One job alone took longer, so raise time_limit."
    # A lease may have lapsed before Slurm knew why, as when a node fails.
    held = Job.state.in_(("leased",) if counts else ("leased", "queued")) & Job.lease.is_not(None)
    take_back(tracker, its_own & held, told, counts=counts)
    with tracker.database.transaction() as session:
        runner_id = select(Allocation.runner_id).filter_by(id=allocation.id).scalar_subquery()
        successor = exists().where(
            Allocation.runner_id == Runner.id, Allocation.id != allocation.id, Allocation.ended_at.is_(None)
        )
        session.execute(update(Runner).where(Runner.id == runner_id, ~successor).values(off_duty=STOPPED))
        session.execute(
            update(Allocation).filter_by(id=allocation.id).values(state=ending, ended_at=func.now())
        )
    log.info("%s: %s", allocation.testbed, told)
    return told


def last_words(home: Path, allocation: Allocation) -> str:
    """The last line of the runner's output, where the tracker shares a file system with the node."""
    path = log_of(home, allocation.name)
    try:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - 4096))
            lines = file.read().decode(errors="replace").replace("\0", "").strip().splitlines()
    except OSError:
        return f"It left no log in {path.parent}, which must exist on the nodes too."
    return f"Its log, {path}, ends: {mask(lines[-1])[:500]}" if lines else f"Its log, {path}, is empty."
