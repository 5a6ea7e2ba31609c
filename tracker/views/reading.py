"""The transaction in which a page is read."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from core.config import Config
from core.errors import PacelineError
from db.database import open_database
from db.models import Series
from migrations.upgrade import upgrade
from tracker.context import Tracker

__all__ = ["Session", "Unavailable", "has_results", "reading", "stored_tracker"]


class Unavailable(PacelineError):
    pass


@contextmanager
def reading(tracker: Tracker) -> Iterator[Session]:
    """One snapshot, so that a result that arrives meanwhile is on all of the page or on none of it."""
    snapshot = {"isolation_level": "REPEATABLE READ", "postgresql_readonly": True}
    try:
        with tracker.database.transaction() as session:
            session.connection(execution_options=snapshot)
            yield session
    except OperationalError as error:
        raise Unavailable("The database does not answer. This page will return when it does.") from error


@contextmanager
def stored_tracker(config: Config, home: Path) -> Iterator[Tracker]:
    """For a command beside the tracker: it issues no tokens and queues nothing, whatever `config` says."""
    with open_database(home) as database:
        upgrade(database.engine)
        yield Tracker(config, database, home, config.server.url or "")


def has_results(tracker: Tracker) -> bool:
    with reading(tracker) as session:
        return session.scalar(select(Series.id).limit(1)) is not None
