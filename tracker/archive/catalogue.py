"""Asks Postgres what a database holds. The models cannot say, since its schema may be an older one."""

from psycopg import Cursor
from psycopg.sql import SQL, Composed, Identifier
from sqlalchemy import Connection

VERSION_TABLE = "alembic_version"
TABLES = """
    SELECT oid, relname FROM pg_class
    WHERE relkind = 'r' AND relname <> 'alembic_version'
    AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())
"""
COLUMNS = f"""
    SELECT relname, attname, attidentity <> '' FROM ({TABLES}) t JOIN pg_attribute ON attrelid = t.oid
    WHERE attnum > 0 AND NOT attisdropped AND attgenerated = '' ORDER BY relname, attnum
"""
FOREIGN_KEYS = f"""
    SELECT relname, conname, pg_get_constraintdef(c.oid)
    FROM ({TABLES}) t JOIN pg_constraint c ON conrelid = t.oid WHERE contype = 'f'
"""
PORTABLE = """
    SET LOCAL client_encoding = 'UTF8'; SET LOCAL DateStyle = 'ISO'; SET LOCAL TimeZone = 'UTC';
    SET LOCAL extra_float_digits = 3; SET LOCAL statement_timeout = 0;
"""


def portable_cursor(connection: Connection) -> Cursor:
    """In the connection's transaction. Values are spelt alike whatever the server's own settings are."""
    connection.exec_driver_sql(PORTABLE)
    cursor = connection.connection.cursor()
    assert isinstance(cursor, Cursor)
    return cursor


def columns_of_tables(cursor: Cursor) -> dict[str, list[str]]:
    tables: dict[str, list[str]] = {}
    for table, column, _ in cursor.execute(COLUMNS).fetchall():
        tables.setdefault(table, []).append(column)
    return tables


def identity_columns(cursor: Cursor, tables: list[str]) -> list[tuple[str, str]]:
    found = cursor.execute(COLUMNS).fetchall()
    return [(table, column) for table, column, is_identity in found if is_identity and table in tables]


def foreign_keys(cursor: Cursor, tables: list[str]) -> list[tuple[str, str, str]]:
    """The table, name and definition of each."""
    return [key for key in cursor.execute(FOREIGN_KEYS).fetchall() if key[0] in tables]


def names(written: list[str]) -> Composed:
    return SQL(", ").join(map(Identifier, written))
