"""What people say about a regression."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from core.settings import WebUrl
from db.models import Regression
from tracker.context import lock_project

NO_NUL = r"^[^\x00]*$"


class Triage(BaseModel, extra="forbid"):
    """A field that is left out stays as it is."""

    triage: Literal["acknowledged", "accepted", "dismissed"] | None = None
    note: Annotated[str, Field(max_length=10_000, pattern=NO_NUL)] | None = None
    bug_url: Annotated[WebUrl, Field(max_length=2000, pattern=NO_NUL)] | None = None


def triage(session: Session, regression: Regression, change: Triage) -> Regression:
    lock_project(session, regression.branch.project.name).needs_judging = True
    session.refresh(regression)
    for name, value in change.model_dump(exclude_unset=True).items():
        setattr(regression, name, value)
    return regression
