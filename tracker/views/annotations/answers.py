"""Where the greedy answers differ from those of the commit before."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import inf

import numpy as np
from sqlalchemy import func, select
from sqlalchemy.orm import Session, joinedload, selectinload

from core.alerts.line import WINDOW
from core.answers import first_difference, is_deterministic
from core.jobs import Answer
from db.models import Arm, Experiment, Job, Launch, Run
from tracker.alerts.related import answers_in, answers_of
from tracker.views.annotations.conditions import facts_by_id
from tracker.views.annotations.model import Annotation, Tracked
from tracker.views.outline import Outline

MOST_CHANGES = 200
MOST_DOUBTS = 20


def changed_answers(session: Session, outline: Outline, launches: Tracked) -> list[Annotation]:
    changes = sorted(steps_in(launches))
    if not changes:
        return []
    steady, unsteady = repeated_commits(session, outline)
    changes = [change for change in changes[-MOST_CHANGES:] if is_telling(change[0], steady, unsteady)]
    stored = facts_by_id(session, (id for _, *ids in changes for id in ids))
    answers = {id: answers_in(content) for id, content in stored.items()}
    found = {
        index: Annotation("answers", index, difference.describe())
        for index, old, new in reversed(changes)
        if (difference := first_difference(answers[old], answers[new]))
    }
    return list(found.values())


def steps_in(launches: Tracked) -> Iterator[tuple[int, int, int]]:
    """The commit's index, and the ids of the answers before and at it."""
    for first_case in np.unique(launches.rows["first_case"]):
        alike = (launches.rows["first_case"] == first_case) & (launches.rows["answers_id"] != 0)
        places, ids = launches.places[alike], launches.rows["answers_id"][alike]
        for at in np.flatnonzero((np.diff(places) != 0) & (np.diff(ids) != 0)):
            yield int(places[at + 1]), int(ids[at]), int(ids[at + 1])


def is_telling(index: int, steady: Sequence[int], unsteady: Sequence[int]) -> bool:
    """An engine can become deterministic, so a commit that disagreed with itself counts only nearby."""
    to_steady, to_unsteady = (min((abs(index - i) for i in each), default=inf) for each in (steady, unsteady))
    return not unsteady or to_unsteady > max(WINDOW, to_steady)


def repeated_commits(session: Session, outline: Outline) -> tuple[list[int], list[int]]:
    """The indexes of the commits whose launches always gave the same answers, and of those that did not."""
    query = (
        select(
            Arm.commit_id,
            func.array_agg(Launch.id),
            func.min(Launch.answers_id) < func.max(Launch.answers_id),
        )
        .select_from(Launch)
        .join(Job)
        .join(Experiment)
        .join(Arm)
        .where(Arm.index == Launch.arm, Launch.answers_id.is_not(None))
        .where(Experiment.project_id == outline.line.project_id, Experiment.testbed == outline.line.testbed)
        .group_by(Arm.commit_id, Launch.cases[0].astext)
        .having(func.count() > 1)
    )
    places = outline.indexes
    rows = [(places[id], ids, differ) for id, ids, differ in session.execute(query) if id in places]
    doubts = sorted((index, ids) for index, ids, differ in rows if differ)[-MOST_DOUBTS:]
    unsteady = [index for index, ids in doubts if disagree(session, ids)]
    return [index for index, _, differ in rows if not differ], unsteady


def disagree(session: Session, launch_ids: Sequence[int]) -> bool:
    """Only launches under the same conditions count: a new driver may fairly change an answer."""
    query = select(Launch).where(Launch.id.in_(sorted(launch_ids)[-MOST_DOUBTS:]))
    loaded = joinedload(Launch.answers), selectinload(Launch.runs).load_only(Run.conditions_id)
    alike: dict[frozenset[int], list[list[Answer]]] = defaultdict(list)
    for launch in session.scalars(query.options(*loaded)):
        alike[frozenset(run.conditions_id for run in launch.runs)].append(answers_of(launch))
    return any(is_deterministic(answers) is False for answers in alike.values())
