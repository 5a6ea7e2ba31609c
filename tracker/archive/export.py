"""Writes the whole database into an archive, from one snapshot, while trackers go on working."""

from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import psycopg
from alembic.migration import MigrationContext
from psycopg import Cursor
from psycopg.sql import SQL, Identifier

from core.errors import InputError, PacelineError
from db.database import Database, open_database
from tracker.archive.catalogue import columns_of_tables, names, portable_cursor
from tracker.archive.files import replacing
from tracker.archive.manifest import MANIFEST, Manifest, Table, is_archive, member

BLOCK_BYTES = 1 << 20
LEFT_EMPTY = ("allocations", "clusters", "sign_ins")
"""Browsers and Slurm jobs of the moment, which a restored tracker must not take for its own."""
WHERE_IT_IS = "Give PACELINE_HOME and PACELINE_DATABASE_URL the values that `paceline serve` has."


def export_home(home: Path, path: Path) -> Manifest:
    if path.is_file() and path.stat().st_size and not is_archive(path):
        raise InputError(f"{path} exists, and is not an earlier export. Choose another name.")
    with open_database(home) as database:
        try:
            return write_archive(database, path)
        except psycopg.Error as error:
            raise PacelineError(f"Postgres stopped the export, and nothing was written: {error}") from None


def write_archive(database: Database, path: Path) -> Manifest:
    """It migrates nothing, so a newer Paceline can make the backup from before its own upgrade."""
    snapshot = {"isolation_level": "REPEATABLE READ", "postgresql_readonly": True}
    with database.engine.connect().execution_options(**snapshot) as connection:
        cursor = portable_cursor(connection)
        revision = MigrationContext.configure(connection).get_current_revision()
        if revision is None or not cursor.execute("SELECT FROM projects LIMIT 1").rowcount:
            raise InputError(f"Nothing is stored here. {WHERE_IT_IS}")
        with replacing(path) as file, ZipFile(file, "w", ZIP_DEFLATED, compresslevel=3) as archive:
            tables = {
                table: Table(columns=columns, rows=copy_out(cursor, table, columns, archive))
                for table, columns in columns_of_tables(cursor).items()
            }
            manifest = Manifest(
                paceline=version("paceline"), created_at=datetime.now(UTC), revision=revision, tables=tables
            )
            archive.writestr(MANIFEST, manifest.model_dump_json(indent=2))
    return manifest


def copy_out(cursor: Cursor, table: str, columns: list[str], archive: ZipFile) -> int:
    statement = SQL("COPY (SELECT {} FROM {} WHERE {}) TO STDOUT").format(
        names(columns), Identifier(table), table not in LEFT_EMPTY
    )
    with archive.open(member(table), "w", force_zip64=True) as file, cursor.copy(statement) as rows:
        block = bytearray()
        for row in rows:
            block += row
            if len(block) > BLOCK_BYTES:
                file.write(block)
                block.clear()
        file.write(block)
    return cursor.rowcount
