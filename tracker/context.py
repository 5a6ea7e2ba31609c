"""What every part of the tracker needs at hand."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from threading import Event

from sqlalchemy import select
from sqlalchemy.orm import Session

from core.config import Config
from db.database import Database
from db.models import Project


@dataclass(frozen=True)
class Tracker:
    config: Config
    database: Database
    home: Path
    url: str
    """Where people reach the dashboard."""
    stopping: Event = field(default_factory=Event)
    """Set at exit, to end a fetch that could take an hour."""
    pushed: set[str] = field(default_factory=set)
    """Projects whose webhook has been called since the last tick. A crash loses it, but a start fetches."""
    started_at: datetime = field(default_factory=lambda: datetime.now(UTC))

    def uptime(self) -> timedelta:
        return datetime.now(UTC) - self.started_at

    def mirror_path(self, project: str) -> Path:
        return self.home / "mirrors" / f"{project}.git"


def lock_project(session: Session, name: str) -> Project:
    """Whoever changes a project's history, queue or regressions holds this until the transaction ends."""
    query = select(Project).where(Project.name == name).with_for_update(key_share=True)
    return session.scalars(query.execution_options(populate_existing=True)).one()
