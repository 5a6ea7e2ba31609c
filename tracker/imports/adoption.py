"""Moves results that were imported before git knew their commits to where git puts them."""

import numpy as np
from sqlalchemy import Select, any_, delete, exists, select, update
from sqlalchemy.orm import Session, aliased

from core.config import IMPORTED
from db.models import Branch, Commit, ImportedRun, Note, Point, Position, Regression, Series, Tracking
from db.packing import integers
from tracker.history.branches import Branches
from tracker.imports.locks import try_to_lock_imports
from tracker.imports.points import add_values, mark_measured
from tracker.imports.resolving import resolve


def adopt(branches: Branches) -> bool:
    """Gives such commits their full shas. During an import it waits for the next fetch."""
    session, project_id = branches.session, branches.project.id
    loose = (
        select(Commit.sha, Commit.id).join(Position).where(Position.branch_id.in_(loose_branch(project_id)))
    )
    ids = dict(session.execute(loose.where(Commit.author_email == "")).all())
    found = resolve(branches.mirror, ids) if ids and try_to_lock_imports(session, project_id) else {}
    for label, real in found.items():
        id = session.scalar(select(Commit.id).filter_by(project_id=project_id, sha=real.sha))
        if id in (None, ids[label]):
            session.execute(update(Commit).filter_by(id=ids[label]).values(sha=real.sha, tag=real.tag))
        else:
            merge(session, project_id, ids[label], id)
            if real.tag:
                session.execute(update(Commit).filter_by(id=id, tag=None).values(tag=real.tag))
    branches.commit_ids(sorted({real.sha for real in found.values()}))
    return bool(found)


def hand_over(session: Session, project_id: int) -> bool:
    """The commits that a real branch now holds go there, with their regressions, and are searched again."""
    loose, real = loose_branch(project_id), aliased(Position)
    placed = exists().where(real.commit_id == Position.commit_id, real.branch_id != Position.branch_id)
    leaving = delete(Position).where(Position.branch_id.in_(loose), placed).returning(Position.commit_id)
    if not (left := session.scalars(leaving).all()):
        return False
    again = update(Tracking).where(Tracking.commit_id == any_(integers(left)), Tracking.source.is_not(None))
    session.execute(again.values(scanned=False))
    holding = select(Position.branch_id).where(Position.commit_id == Regression.head_id)
    holding = holding.where(real.branch_id == Position.branch_id, real.commit_id == Regression.base_id)
    moved = update(Regression).where(Regression.branch_id.in_(loose), holding.exists())
    session.execute(moved.values(branch_id=holding.order_by(Position.branch_id).limit(1).scalar_subquery()))
    return True


def loose_branch(project_id: int) -> Select[int]:
    return select(Branch.id).filter_by(project_id=project_id, name=IMPORTED)


def merge(session: Session, project_id: int, old: int, new: int) -> None:
    """Two rows turn out to be one commit. What both have, `new` keeps."""
    series = select(Series.id).filter_by(project_id=project_id)
    moving = delete(Point).where(Point.series_id.in_(series), Point.commit_id == old, Point.run_id < 0)
    if rows := session.execute(moving.returning(Point.series_id, Point.value)).all():
        ids, values = (np.array(column) for column in zip(*rows, strict=True))
        add_values(session, ids, np.full(len(ids), new), np.zeros_like(ids), values)
    for source, testbed in session.execute(
        delete(Tracking)
        .where(Tracking.commit_id == old, Tracking.job_id.is_(None), Tracking.source.is_not(None))
        .returning(Tracking.source, Tracking.testbed)
    ).all():
        mark_measured(session, testbed, {new: source})
    other = aliased(ImportedRun)
    taken = exists().where(
        other.commit_id == new, other.testbed == ImportedRun.testbed, other.case == ImportedRun.case
    )
    session.execute(delete(ImportedRun).where(ImportedRun.commit_id == old, taken))
    loose = Position.branch_id.in_(loose_branch(project_id))
    if session.scalar(select(exists().where(loose, Position.commit_id == new))):
        session.execute(delete(Position).where(loose, Position.commit_id == old))
    session.execute(update(Position).where(loose, Position.commit_id == old).values(commit_id=new))
    ends = Regression.base_id, Regression.head_id, Regression.culprit_id, Regression.recovered_by_id
    for column in (ImportedRun.commit_id, Note.commit_id, *ends):
        session.execute(update(column.class_).where(column == old).values({column: new}))
    used = exists().where(Tracking.commit_id == old) | exists().where(Position.commit_id == old)
    session.execute(delete(Commit).where(Commit.id == old, ~used))
