"""What else differs between two commits' launches: conditions, what the commit decides, warnings, answers."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from core.answers import first_difference, is_deterministic
from core.jobs import Answer
from db.models import Arm, Experiment, Job, Json, Launch, Run
from reports.differences import differences
from tracker.queue.experiments import QUESTION

MOST_LAUNCHES = 12


def launches_at(session: Session, commit_id: int, testbed: str) -> Sequence[Launch]:
    """The latest launches of a commit, with the project's own flags, oldest first."""
    query = select(Launch).join(Job).join(Experiment).join(Arm).where(Arm.index == Launch.arm)
    query = query.where(Arm.commit_id == commit_id, Experiment.testbed == testbed)
    query = query.where(Experiment.purpose != QUESTION)
    return session.scalars(query.order_by(Launch.id.desc()).limit(MOST_LAUNCHES)).all()[::-1]


def related_changes(before: Sequence[Launch], after: Sequence[Launch]) -> list[str]:
    old, new = runs_by_case(before), runs_by_case(after)
    lines = []
    for case in sorted(old.keys() & new.keys()):
        lines += differences(old[case][-1].conditions.content, new[case][-1].conditions.content)
        lines += differences(old[case][-1].details.content, new[case][-1].details.content)
        seen = {warning for run in old[case] for warning in run.warnings}
        lasting = set.intersection(*(set(run.warnings) for run in new[case]))
        lines += [f"A new warning in {case}: {warning}" for warning in sorted(lasting - seen)]
    return [*dict.fromkeys(lines), *changed_answers(before, after)]


def runs_by_case(launches: Sequence[Launch]) -> dict[str, list[Run]]:
    runs: dict[str, list[Run]] = {}
    for launch in launches:
        for run in launch.runs:
            runs.setdefault(run.case, []).append(run)
    return runs


def changed_answers(before: Sequence[Launch], after: Sequence[Launch]) -> list[str]:
    """Nothing, where either commit's own launches disagree: the engine is then not deterministic."""
    cases = next((launch.cases for launch in reversed(after) if launch.answers), None)
    old, new = (
        [answers_of(each) for each in side if each.answers and each.cases == cases]
        for side in (before, after)
    )
    if not old or not new or False in (is_deterministic(old), is_deterministic(new)):
        return []
    difference = first_difference(old[-1], new[-1])
    return [difference.describe()] if difference else []


def answers_of(launch: Launch) -> list[Answer]:
    return answers_in(launch.answers.content if launch.answers else {})


def answers_in(stored: Json) -> list[Answer]:
    return [Answer(prompt=prompt, tokens=tokens) for prompt, tokens in stored.items()]
