"""The transaction in which a page is read."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from core.errors import PacelineError
from tracker.context import Tracker

__all__ = ["Session", "Unavailable", "reading"]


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
