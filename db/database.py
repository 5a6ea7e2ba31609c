"""The connection to Postgres, private or outside."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from sqlalchemy import URL, create_engine, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError
from sqlalchemy.orm import Session, sessionmaker

from core.errors import InputError, PacelineError
from db.embedded import EmbeddedPostgres

# The keepalives notice within a minute that the database's machine has gone, where TCP would take hours.
CONNECTION = {
    "application_name": "paceline",
    "connect_timeout": 10,
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
}


class Database:
    def __init__(self, url: URL, embedded: EmbeddedPostgres | None = None) -> None:
        self.engine = create_engine(
            url,
            pool_pre_ping=True,
            pool_size=8,
            max_overflow=24,
            connect_args=CONNECTION,
            hide_parameters=True,  # An error is logged with its statement, whose values may be tokens.
        )
        self.embedded = embedded
        self.sessions = sessionmaker(self.engine, expire_on_commit=False)

    def transaction(self) -> AbstractContextManager[Session]:
        """Commits when the block ends, and rolls back if it raises."""
        return self.sessions.begin()

    def revive(self) -> None:
        """Start the private Postgres again if it has died."""
        if self.embedded:
            self.embedded.ensure_started()


@contextmanager
def open_database(home: Path) -> Iterator[Database]:
    """The Postgres that `PACELINE_DATABASE_URL` names, or else a private one under `home`."""
    with ExitStack() as stack:
        if outside := os.environ.get("PACELINE_DATABASE_URL"):
            database = Database(parse_url(outside))
        else:
            embedded = EmbeddedPostgres(home / "postgres")
            stack.enter_context(embedded.running())
            database = Database(embedded.url, embedded)
        stack.callback(database.engine.dispose)
        fix = f"See {database.embedded.log}." if database.embedded else "Check PACELINE_DATABASE_URL."
        try:
            database.engine.connect().close()
        except DBAPIError as error:
            raise PacelineError(f"Cannot connect to Postgres: {first_line(error)}\n{fix}") from error
        try:
            yield database
        except OperationalError as error:
            raise PacelineError(f"Postgres failed: {first_line(error)}\n{fix}") from error


def parse_url(written: str) -> URL:
    """The message leaves the URL out, since it may hold a password."""
    try:
        url = make_url(written)
    except (ArgumentError, ValueError):
        url = None
    if url is None or url.get_backend_name() not in ("postgres", "postgresql"):
        raise InputError("PACELINE_DATABASE_URL must look like postgresql://user:password@host/database.")
    return url.set(drivername="postgresql+psycopg")


def first_line(error: DBAPIError) -> str:
    return str(error.orig).strip().split("\n")[0]
