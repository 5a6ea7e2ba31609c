"""What was measured: launches, their runs, and the narrow table of points that charts read."""

from datetime import datetime

from sqlalchemy import BigInteger, ForeignKey, Index, UniqueConstraint
from sqlalchemy.dialects.postgresql import JSONB
from sqlalchemy.orm import Mapped, mapped_column, relationship

from db.models.base import Base, BigId, Id, Json
from db.models.work import Job


class Facts(Base):
    """A set of conditions or details, stored once however many runs share it."""

    __tablename__ = "facts"

    id: Mapped[Id]
    digest: Mapped[str] = mapped_column(unique=True)
    content: Mapped[Json]


class Launch(Base):
    __tablename__ = "launches"

    id: Mapped[BigId]
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), index=True)
    arm: Mapped[int]
    round: Mapped[int]
    cases: Mapped[list[str]]
    started_at: Mapped[datetime]
    duration_s: Mapped[float]
    failure_kind: Mapped[str | None]
    failure_cause: Mapped[str | None]
    answers_id: Mapped[int | None] = mapped_column(ForeignKey("facts.id"))
    """Each fixed prompt's greedy reply."""
    log: Mapped[str] = mapped_column(deferred=True)

    job: Mapped[Job] = relationship()
    answers: Mapped[Facts | None] = relationship()
    runs: Mapped[list["Run"]] = relationship(back_populates="launch", order_by="Run.id")


class Run(Base):
    __tablename__ = "runs"
    __table_args__ = (Index(None, "case", "launch_id", postgresql_include=["valid", "conditions_id"]),)

    id: Mapped[BigId]
    launch_id: Mapped[int] = mapped_column(BigInteger, ForeignKey("launches.id"), index=True)
    case: Mapped[str]
    valid: Mapped[bool]
    reason: Mapped[str | None]
    warnings: Mapped[list[str]]
    counts: Mapped[Json]
    metrics: Mapped[Json]
    """Name to value and unit, as in the result format."""
    distributions: Mapped[Json] = mapped_column(deferred=True)
    timeline: Mapped[Json] = mapped_column(deferred=True)
    levels: Mapped[list[Json]] = mapped_column(JSONB, server_default="[]", deferred=True)
    """The steps of a capacity search."""
    conditions_id: Mapped[int] = mapped_column(ForeignKey("facts.id"))
    details_id: Mapped[int] = mapped_column(ForeignKey("facts.id"))

    launch: Mapped[Launch] = relationship(back_populates="runs")
    conditions: Mapped[Facts] = relationship(foreign_keys=[conditions_id])
    details: Mapped[Facts] = relationship(foreign_keys=[details_id])


class Series(Base):
    """It names no branch: a commit is measured once, and each branch that holds it shows the point."""

    __tablename__ = "series"
    __table_args__ = (UniqueConstraint("project_id", "testbed", "case", "metric"),)

    id: Mapped[Id]
    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"))
    testbed: Mapped[str]
    case: Mapped[str]
    metric: Mapped[str]
    unit: Mapped[str]


class Point(Base):
    """One metric of one tracking run. A chart reads its index alone, where a series lies together."""

    __tablename__ = "points"
    __table_args__ = (Index(None, "series_id", "commit_id", postgresql_include=["value"]),)

    series_id: Mapped[int] = mapped_column(ForeignKey("series.id"), primary_key=True)
    commit_id: Mapped[int] = mapped_column(ForeignKey("commits.id"), primary_key=True)
    run_id: Mapped[int] = mapped_column(BigInteger, ForeignKey("runs.id"), primary_key=True)
    value: Mapped[float]
