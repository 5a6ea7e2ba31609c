"""What was imported for a commit: its values, and what the files said of how they were measured."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import func, select
from sqlalchemy.orm import Session, aliased

from db.models import Facts, ImportedRun, Tracking
from db.packing import among, pack
from reports.differences import differences
from tracker.views.projects import LineKey
from tracker.views.values import Listed, Values, series_of, values_of

CONDITIONS = np.dtype([("commit_id", ">i4"), ("id", ">i4")])


@dataclass(frozen=True)
class Imported:
    source: str
    values: list[tuple[Listed, Values]]
    facts: dict[str, dict[str, str]]
    """By case."""


def imported_at(session: Session, line: LineKey, commit_id: int) -> Imported | None:
    source = session.scalar(select(Tracking.source).filter_by(commit_id=commit_id, testbed=line.testbed))
    if source is None:
        return None
    listed = series_of(session, line)
    values = zip(listed, values_of(session, listed, np.array([commit_id])), strict=True)
    return Imported(
        source, [pair for pair in values if pair[1].launches[0]], facts_at(session, commit_id, line.testbed)
    )


def facts_at(session: Session, commit_id: int, testbed: str) -> dict[str, dict[str, str]]:
    """By case, the conditions and details together."""
    conditions, details = aliased(Facts), aliased(Facts)
    query = (
        select(ImportedRun.case, conditions.content, details.content)
        .select_from(ImportedRun)
        .filter_by(commit_id=commit_id, testbed=testbed)
    )
    query = query.join(conditions, conditions.id == ImportedRun.conditions_id)
    rows = session.execute(query.join(details, details.id == ImportedRun.details_id))
    return {case: first | second for case, first, second in rows}


def imported_differences(session: Session, before: tuple[int, str], after: tuple[int, str]) -> list[str]:
    """Each side is a commit's id and a testbed."""
    old, new = facts_at(session, *before), facts_at(session, *after)
    lines = (line for case in sorted(old.keys() & new.keys()) for line in differences(old[case], new[case]))
    return list(dict.fromkeys(lines))


def imported_conditions(
    session: Session, testbed: str, cases: Collection[str], commit_ids: NDArray[np.int64]
) -> dict[str, NDArray[np.int64]]:
    """By case, the id of each commit's imported conditions, or 0."""
    if not len(commit_ids):
        return {}
    packed = pack(func.int4send(ImportedRun.commit_id), func.int4send(ImportedRun.conditions_id))
    query = select(ImportedRun.case, packed).filter_by(testbed=testbed).group_by(ImportedRun.case)
    found = {}
    for case, rows in session.execute(
        query.where(ImportedRun.case.in_(cases), among(ImportedRun.commit_id, commit_ids))
    ):
        runs = np.sort(np.frombuffer(rows, CONDITIONS), order="commit_id")
        nearest = runs.take(np.searchsorted(runs["commit_id"], commit_ids), mode="clip")
        found[case] = np.where(nearest["commit_id"] == commit_ids, nearest["id"], 0).astype(np.int64)
    return found
