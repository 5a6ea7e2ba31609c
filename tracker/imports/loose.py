"""Keeps the branch of the commits that git cannot place."""

from collections.abc import Iterable, Mapping

from sqlalchemy import Select, any_, exists, func, select
from sqlalchemy.orm import Session

from core.config import IMPORTED
from core.ordering import all_follow, slot_in
from db.models import Commit, Position
from db.packing import integers
from tracker.history.branches import branch_named, rewrite_positions


def place_loosely(
    session: Session, project_id: int, ids: list[int], follows: Iterable[tuple[int, int]]
) -> None:
    """`ids` are in the order of their first rows. Adding to the end does not read the whole branch."""
    branch = branch_named(session, project_id, IMPORTED)
    on_branch = Position.branch_id == branch.id, Position.commit_id == Commit.id
    asked = session.execute(
        dated().add_columns(exists().where(*on_branch)).where(Commit.id == any_(integers(ids)))
    )
    known = {id: (sha, time_s, is_placed) for id, sha, time_s, is_placed in asked}
    new = {sha: time_s for sha, time_s, is_placed in map(known.__getitem__, ids) if not is_placed}
    if not new:
        return
    rows = [(known[a][0], known[b][0]) for a, b in follows if a in known and b in known and a != b]
    placed = dated().add_columns(Position.position).where(*on_branch)
    stored = session.execute(placed.order_by(Position.position.desc()).limit(1)).all()
    if stored and not all_follow((stored[0][1], stored[0][2]), new, rows):
        stored = session.execute(placed.order_by(Position.position)).all()
    order = slot_in({sha: time_s for _, sha, time_s, _ in stored}, new, rows)
    by_name: Mapping[str, int] = {sha: id for id, (sha, _, _) in known.items()} | {
        row[1]: row[0] for row in stored
    }
    same = next((i for i, row in enumerate(stored) if row[1] != order[i]), len(stored))
    first = stored[same - 1][3] + 1 if same else 0
    places = {position: (by_name[sha], False) for position, sha in enumerate(order[same:], first)}
    rewrite_positions(session, branch.id, first, places)


def dated() -> Select[int, str, float | None]:
    return select(Commit.id, Commit.sha, func.date_part("epoch", Commit.committed_at))
