"""Where a case's conditions differ from those of the commit before."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

import numpy as np
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from db.models import Facts, Json, Run
from db.packing import pack
from reports.differences import differences
from tracker.views.annotations.model import Annotation, Tracked
from tracker.views.imported import imported_conditions
from tracker.views.outline import Outline

RUN = np.dtype([("launch_id", ">i8"), ("conditions_id", ">i4")])


def changed_conditions(
    session: Session, outline: Outline, launches: Tracked, cases: Collection[str]
) -> list[Annotation]:
    """Gaps are filled late, so old and new conditions can alternate. Each change is told once."""
    steps = [*steps_in(session, launches, cases), *imported_steps(session, outline, cases)]
    pairs = {(old, new) for _, _, old, new in steps}
    facts = facts_by_id(session, (id for pair in pairs for id in pair))
    texts = {(old, new): "; ".join(differences(facts[old], facts[new])) for old, new in pairs}
    places: dict[str, set[int]] = defaultdict(set)
    moved: dict[str, set[str]] = defaultdict(set)
    for case, index, old, new in steps:
        places[texts[old, new]].add(index)
        moved[texts[old, new]].add(case)
    return [
        Annotation(
            "conditions",
            first,
            text,
            after=first - 1,
            repeats=tuple(sorted(indexes - {first})),
            cases=frozenset(moved[text]),
        )
        for text, indexes in places.items()
        if text and (first := min(indexes))
    ]


def steps_in(
    session: Session, launches: Tracked, cases: Collection[str]
) -> Iterator[tuple[str, int, int, int]]:
    """The case, the commit's index, and the ids of the conditions before and at it."""
    ids = launches.rows["id"].astype(np.int64)
    if not len(ids):
        return
    query = (
        select(Run.case, pack(func.int8send(Run.launch_id), func.int4send(Run.conditions_id)))
        .where(Run.case.in_(cases), Run.valid, Run.launch_id.between(int(ids.min()), int(ids.max())))
        .group_by(Run.case)
    )
    for case, packed in session.execute(query):
        runs = np.frombuffer(packed, RUN)
        _, own, rows = np.intersect1d(ids, runs["launch_id"].astype(np.int64), return_indices=True)
        order = np.argsort(own)
        own, conditions = own[order], runs["conditions_id"][rows[order]]
        for at in np.flatnonzero(np.diff(conditions)):
            yield case, int(launches.places[own[at + 1]]), int(conditions[at]), int(conditions[at + 1])


def imported_steps(
    session: Session, outline: Outline, cases: Collection[str]
) -> Iterator[tuple[str, int, int, int]]:
    for case, ids in imported_conditions(session, outline.line.testbed, cases, outline.commit_ids).items():
        stated = np.flatnonzero(ids)
        for at in np.flatnonzero(np.diff(ids[stated])):
            yield case, int(stated[at + 1]), int(ids[stated[at]]), int(ids[stated[at + 1]])


def facts_by_id(session: Session, ids: Iterable[int]) -> dict[int, Json]:
    return dict(session.execute(select(Facts.id, Facts.content).where(Facts.id.in_(set(ids)))).all())
