"""Brings a database up to this release's schema."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.script import ScriptDirectory
from alembic.util import CommandError
from sqlalchemy import Connection, Engine, func, select
from sqlalchemy.exc import ProgrammingError

from core.errors import PacelineError
from db.database import first_line

LOCK = 0x7061_6365  # "pace"
FOLDER = Path(__file__).parent


def upgrade(engine: Engine) -> None:
    with engine.begin() as connection:
        migrate(connection)


def migrate(connection: Connection, revision: str = "head") -> None:
    """In the caller's transaction and under a lock, so that two trackers can start at once."""
    connection.execute(select(func.pg_advisory_xact_lock(LOCK)))
    try:
        command.upgrade(alembic_config(connection), revision)
    except CommandError as error:
        raise PacelineError(
            f"A newer Paceline, or another program, made this database ({error}). "
            "Upgrade Paceline, or give it a database of its own."
        ) from error
    except ProgrammingError as error:
        raise PacelineError(
            f"Cannot make Paceline's tables: {first_line(error)}. Give it an empty database that it owns."
        ) from error


def known_revisions() -> set[str]:
    return {script.revision for script in ScriptDirectory(FOLDER).walk_revisions()}


def alembic_config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(FOLDER).replace("%", "%%"))
    return config
