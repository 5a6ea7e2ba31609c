"""A line's commits in order: the frame on which its values and annotations are laid."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from db.models import Branch, Commit, Position, Tracking
from db.packing import pack
from tracker.views.projects import LineKey, NotFound

SHORTEST_PREFIX = 4


class Entry(NamedTuple):
    commit_id: int
    position: int
    sha: str
    tag: str | None
    subject: str
    author: str
    time_s: float | None
    state: str
    cause: str | None

    @property
    def name(self) -> str:
        return self.tag or self.sha[:7]

    @property
    def reference(self) -> str:
        """Short enough for an address, and long enough to stay unique."""
        return self.sha if self.sha == self.tag else self.sha[:12]


@dataclass(frozen=True)
class Outline:
    line: LineKey
    entries: list[Entry]
    """Oldest first. An index into this list is how values and annotations name a commit."""

    @cached_property
    def indexes(self) -> dict[int, int]:
        return {entry.commit_id: index for index, entry in enumerate(self.entries)}

    @cached_property
    def commit_ids(self) -> NDArray[np.int64]:
        return np.array(list(self.indexes), dtype=np.int64)

    def in_state(self, *states: str) -> list[int]:
        return [index for index, entry in enumerate(self.entries) if entry.state in states]


def outline_of(session: Session, line: LineKey) -> Outline:
    rows = session.connection().execute(entries_on(line).order_by(Position.position)).all()
    return Outline(line, list(map(Entry._make, rows)))


def recent_outline(session: Session, line: LineKey, count: int) -> Outline:
    """Only the newest commits that have a result, good or bad."""
    query = entries_on(line).where(Tracking.state.in_(("measured", "failed")))
    rows = session.connection().execute(query.order_by(Position.position.desc()).limit(count))
    return Outline(line, list(map(Entry._make, rows))[::-1])


def measured_places(
    session: Session,
    line: LineKey,
    *,
    start: int = 0,
    stop: int | None = None,
    most: int | None = None,
    newest: bool = False,
) -> NDArray[np.int64]:
    """Rows of a position and its commit's id, oldest first. `most` keeps the oldest ones, or the `newest`."""
    query = select(Position.position, Position.commit_id).join(
        Tracking, Tracking.commit_id == Position.commit_id
    )
    query = query.where(Position.branch_id == line.branch_id, Position.position >= start)
    query = query.where(Tracking.testbed == line.testbed, Tracking.state == "measured")
    if stop is not None:
        query = query.where(Position.position < stop)
    return places_in(
        session, query.order_by(Position.position.desc() if newest else Position.position).limit(most)
    )


def places_in(session: Session, query: Select[int, int]) -> NDArray[np.int64]:
    packed = session.scalar(select(pack(*map(func.int4send, query.subquery().columns))))
    places = np.frombuffer(packed or b"", ">i4").astype(np.int64).reshape(-1, 2)
    return places[np.argsort(places[:, 0], kind="stable")]


def entries_on(line: LineKey) -> Select[*tuple[object, ...]]:
    time_s = func.date_part("epoch", Commit.committed_at)
    return (
        select(Commit.id, Position.position, Commit.sha, Commit.tag, Commit.subject, Commit.author, time_s)
        .add_columns(Tracking.state, Tracking.cause)
        .select_from(Position)
        .join(Commit)
        .join(Tracking)
        .where(Position.branch_id == line.branch_id, Tracking.testbed == line.testbed)
    )


def find_commit(session: Session, line: LineKey, reference: str) -> Commit:
    """By tag, by the start of its sha, or by a branch's name, which means its newest measured commit."""
    own = select(Commit).where(Commit.project_id == line.project_id)
    tip = (
        own.join(Position)
        .join(Branch)
        .join(Tracking)
        .where(Branch.name == reference, Tracking.testbed == line.testbed, Tracking.state == "measured")
        .order_by(Position.position.desc())
    )
    for query in (own.where(Commit.sha == reference), own.where(Commit.tag == reference), tip):
        if commit := session.scalar(query.limit(1)):
            return commit
    starts = own.where(Commit.sha.startswith(reference.lower(), autoescape=True)).limit(2)
    found = session.scalars(starts).all() if len(reference) >= SHORTEST_PREFIX else []
    if len(found) > 1:
        raise NotFound(f'Several commits of {line.project} start with "{reference}". Give more of the sha.')
    if not found:
        raise NotFound(
            f'{line.project} has no commit, release or branch "{reference}". Only tracked history is known.'
        )
    return found[0]
