"""One annotation, and the launches from which several kinds are read."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from core.statistics.scale import Key
from db.models import Job, Launch, Position, Tracking
from tracker.views.outline import Outline

Kind = Literal["regression", "improvement", "failure", "release", "conditions", "answers", "machine", "note"]


@dataclass(frozen=True)
class Annotation:
    kind: Kind
    index: int
    """Of its commit in the outline."""
    text: str
    after: int | None = None
    """For a step: the last commit that is known to lie before it."""
    repeats: tuple[int, ...] = ()
    """Later commits at which the same happened."""
    cases: frozenset[str] | None = None
    """None for all."""
    keys: frozenset[Key] | None = None
    """The series of those cases that moved. None for all."""
    regression: int | None = None
    standing: str = ""
    """Of the regression, in a word."""
    open: bool = False
    note: int | None = None

    def concerns(self, case: str) -> bool:
        return self.cases is None or case in self.cases

    def marks(self, key: Key) -> bool:
        return self.concerns(key[0]) and (self.keys is None or key in self.keys)


class Tracked(NamedTuple):
    """A launch that gave a commit its points."""

    place: int
    """The commit's index in the outline."""
    id: int
    runner_id: int | None
    time_s: float
    answers_id: int | None
    first_case: str | None


def tracked_launches(session: Session, outline: Outline) -> list[Tracked]:
    """In commit order."""
    query = (
        select(Position.commit_id, Launch.id, Job.runner_id, func.date_part("epoch", Launch.started_at))
        .add_columns(Launch.answers_id, Launch.cases[0].astext)
        .select_from(Position)
        .join(Tracking, Tracking.commit_id == Position.commit_id)
        .join(Job)
        .join(Launch)
        .where(Position.branch_id == outline.line.branch_id, Tracking.testbed == outline.line.testbed)
    )
    places = outline.indexes
    rows = session.connection().execute(query)
    return sorted(Tracked(places[row[0]], *row[1:]) for row in rows if row[0] in places)
