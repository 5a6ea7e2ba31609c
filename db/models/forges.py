"""What was asked for on GitHub, and what is shown there."""

from sqlalchemy import ForeignKey, Index, text
from sqlalchemy.orm import Mapped, mapped_column, relationship

from db.models.base import Base
from db.models.work import Experiment


class PullRequest(Base):
    """A pull request against its merge base: one row for each time that it is asked for, on each testbed."""

    __tablename__ = "pull_requests"

    experiment_id: Mapped[int] = mapped_column(ForeignKey("experiments.id"), primary_key=True)
    number: Mapped[int] = mapped_column(index=True)
    request: Mapped[int]
    """The same on every testbed, and higher for a later asking."""
    asker: Mapped[str]
    branch: Mapped[str]
    """That it is to be merged into."""
    report: Mapped[str] = mapped_column(default="")
    """Its part of the comment, in Markdown."""
    ended: Mapped[bool] = mapped_column(default=False)

    experiment: Mapped[Experiment] = relationship()


class CommitStatus(Base):
    """The status of a tracked commit that last went into the outbox."""

    __tablename__ = "commit_statuses"
    __table_args__ = (Index(None, "state", postgresql_where=text("state IN ('pending', 'failure')")),)

    commit_id: Mapped[int] = mapped_column(ForeignKey("commits.id"), primary_key=True)
    testbed: Mapped[str] = mapped_column(primary_key=True)
    state: Mapped[str]
    description: Mapped[str]
