"""Reads a branch's backlog for `core.queue.backlog`: what goes next, is given up, or is needed after all."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import ColumnElement, case, func, select, update
from sqlalchemy.orm import Session

from core.config import RELEASES
from core.queue.backlog import PASSED_OVER, WAITING, next_in_line, next_to_recall, too_old
from core.queue.turns import Priority
from db.models import Branch, Position, Tracking
from reports.wording import duration
from tracker.queue.backlog import IN_BACKLOG, IS_PASSED_OVER, requeue

NOT_SKIPPED = Tracking.state != "skipped"


@dataclass(frozen=True, order=True)
class Candidate:
    priority: Priority
    commit_id: int


class Entry(NamedTuple):
    commit_id: int
    state: str
    waited_s: float


def next_commit(session: Session, project_id: int, testbed: str) -> Candidate | None:
    candidates = []
    for branch in branches_with_backlog(session, project_id, testbed):
        line = backlog_of(session, branch, testbed)
        if found := next_in_line([entry.state for entry in line]):
            candidates.append(Candidate(found[0], line[found[1]].commit_id))
    return min(candidates, default=None)


def outdated_gaps(session: Session, project_id: int, testbed: str, catch_up_s: float) -> set[int]:
    """Those that every branch that holds them has given up on. A release is never given up."""
    outdated, kept = set[int](), set[int]()
    for branch in branches_with_backlog(session, project_id, testbed):
        line = backlog_of(session, branch, testbed)
        old = too_old([entry.state for entry in line], [entry.waited_s for entry in line], catch_up_s)
        given_up = set() if branch.name == RELEASES else {line[index].commit_id for index in old}
        outdated |= given_up
        kept |= {entry.commit_id for entry in line} - given_up
    return outdated - kept


def give_up_gaps(session: Session, project_id: int, testbed: str, catch_up_s: float) -> None:
    cause = f"It waited longer than catch_up ({duration(catch_up_s)}) while newer commits went first."
    ids = outdated_gaps(session, project_id, testbed, catch_up_s)
    gaps = update(Tracking).where(Tracking.testbed == testbed, Tracking.commit_id == func.any(list(ids)))
    skipped = gaps.values(state="skipped", cause=cause, passed_over=True)
    session.execute(skipped.execution_options(synchronize_session=False))
    recall_for_breakage(session, project_id, testbed)


def recall_for_breakage(session: Session, project_id: int, testbed: str) -> None:
    for branch_id in session.scalars(select(Branch.id).filter_by(project_id=project_id)).all():
        worked = newest(branch_id, testbed, Tracking.state == "measured")
        line = entries(session, branch_id, testbed, NOT_SKIPPED | IS_PASSED_OVER, Position.position >= worked)
        if (index := next_to_recall([entry.state for entry in line])) is not None:
            requeue(session, testbed, Tracking.commit_id == line[index].commit_id)


def branches_with_backlog(session: Session, project_id: int, testbed: str) -> Sequence[Branch]:
    waiting = select(Position.branch_id).join(Tracking, Tracking.commit_id == Position.commit_id)
    waiting = waiting.where(Tracking.testbed == testbed, IN_BACKLOG)
    return session.scalars(
        select(Branch).filter_by(project_id=project_id).where(Branch.id.in_(waiting))
    ).all()


def backlog_of(session: Session, branch: Branch, testbed: str) -> list[Entry]:
    """From the commit before the oldest that waits, to the tip."""
    waiting = select(func.min(Position.position)).where(*on_line(branch.id, testbed), IN_BACKLOG)
    oldest = waiting.correlate(None).scalar_subquery()
    since = func.coalesce(newest(branch.id, testbed, NOT_SKIPPED, Position.position < oldest), oldest)
    return entries(session, branch.id, testbed, NOT_SKIPPED, Position.position >= since)


def entries(session: Session, branch_id: int, testbed: str, *which: ColumnElement[bool]) -> list[Entry]:
    state = case((IN_BACKLOG, WAITING), (IS_PASSED_OVER, PASSED_OVER), else_=Tracking.state)
    waited_s = func.date_part("epoch", func.now() - Tracking.queued_at)
    query = select(Position.commit_id, state, waited_s).where(*on_line(branch_id, testbed), *which)
    return list(map(Entry._make, session.execute(query.order_by(Position.position))))


def newest(branch_id: int, testbed: str, *which: ColumnElement[bool]) -> ColumnElement[int]:
    query = select(Position.position).where(*on_line(branch_id, testbed), *which)
    return query.order_by(Position.position.desc()).limit(1).correlate(None).scalar_subquery()


def on_line(branch_id: int, testbed: str) -> tuple[ColumnElement[bool], ...]:
    return (
        Position.branch_id == branch_id,
        Tracking.commit_id == Position.commit_id,
        Tracking.testbed == testbed,
    )
