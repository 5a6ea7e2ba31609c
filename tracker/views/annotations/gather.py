"""All of a line's annotations, in commit order."""

from collections.abc import Collection, Iterator
from itertools import groupby

from sqlalchemy import select
from sqlalchemy.orm import Session

from core.alerts.model import REASONS
from core.config import RELEASES
from db.models import Commit, Note, Regression
from reports.findings import headline
from reports.wording import count
from tracker.alerts.records import finding_of, is_open
from tracker.views.annotations.answers import changed_answers
from tracker.views.annotations.conditions import changed_conditions
from tracker.views.annotations.machine import shifted_machines
from tracker.views.annotations.model import Annotation, tracked_launches
from tracker.views.outline import Outline


def annotations_on(session: Session, outline: Outline, cases: Collection[str]) -> list[Annotation]:
    """Changes of conditions are sought in `cases` only."""
    launches = tracked_launches(session, outline)
    found = [
        *changes(session, outline),
        *failures(session, outline),
        *changed_conditions(session, outline, launches, cases),
        *changed_answers(session, outline, launches),
        *shifted_machines(session, outline.line, launches),
        *releases(outline),
        *notes(session, outline),
    ]
    return sorted(found, key=lambda annotation: annotation.index)


def changes(session: Session, outline: Outline) -> Iterator[Annotation]:
    query = select(Regression).filter_by(branch_id=outline.line.branch_id, testbed=outline.line.testbed)
    query = query.where(Regression.state != "merged", Regression.triage.is_distinct_from("dismissed"))
    query = query.where((Regression.state != "dismissed") | (Regression.reason == REASONS["machine"]))
    for row in session.scalars(query.order_by(Regression.id)):
        head, base = outline.indexes.get(row.head_id), outline.indexes.get(row.base_id)
        if head is None or (finding := finding_of(row)) is None:
            continue
        keys = frozenset(shift.key for shift in (*finding.shifts, *finding.other_shifts))
        if row.state == "dismissed":
            text = f"{headline(finding)}. {row.reason}"
            yield Annotation("machine", head, text, after=base, regression=row.id)
        else:
            yield Annotation(
                "regression" if row.kind == "regression" else "improvement",
                head,
                headline(finding),
                after=base,
                cases=frozenset(case for case, _ in keys),
                keys=keys,
                regression=row.id,
                standing=standing(row.state, row.triage),
                open=row.kind == "regression" and is_open(row),
            )


def standing(state: str, triage: str | None) -> str:
    return state if state in ("recovered", "dismissed", "merged") else triage or state


def failures(session: Session, outline: Outline) -> Iterator[Annotation]:
    """One for each stretch of commits that failed alike."""
    query = select(Regression.head_id, Regression.id).where(Regression.state != "dismissed")
    query = query.filter_by(branch_id=outline.line.branch_id, testbed=outline.line.testbed, kind="breakage")
    breakages = dict(session.execute(query).all())
    entries = outline.entries
    for cause, stretch in groupby(outline.in_state("measured", "failed"), lambda i: entries[i].cause):
        first, *rest = stretch
        if entries[first].state == "failed":
            text = f"{cause} (and {count(len(rest), 'later commit')})" if rest else cause or "It failed."
            yield Annotation("failure", first, text, regression=breakages.get(entries[first].commit_id))


def releases(outline: Outline) -> Iterator[Annotation]:
    if outline.line.branch != RELEASES:
        for index, each in enumerate(outline.entries):
            if each.tag and each.tag != each.sha:
                yield Annotation("release", index, each.tag)


def notes(session: Session, outline: Outline) -> Iterator[Annotation]:
    query = select(Note).join(Commit).where(Commit.project_id == outline.line.project_id)
    for note in session.scalars(query.order_by(Note.id)):
        if note.commit_id in outline.indexes:
            yield Annotation("note", outline.indexes[note.commit_id], note.text, note=note.id)
