"""Many rows as one value, in either direction. A Python object for each row takes ten times as long."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from psycopg import Copy, Error, sql
from sqlalchemy import ColumnElement, Integer, LargeBinary, SQLColumnExpression, Text, any_, func, literal
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from db.models import Base

FEW = 300


def pack(*columns: ColumnElement[bytes], between: bytes = b"") -> ColumnElement[bytes]:
    """All the rows of a group in one string, for `np.frombuffer`."""
    row = reduce(lambda first, second: first.op("||")(second), columns)
    return func.string_agg(row, literal(between, LargeBinary), type_=LargeBinary)


def integers(numbers: Iterable[int], kind: type[Integer] = Integer) -> ColumnElement[Any]:
    """One parameter however many they are, where a list in `IN` is limited to 65,535."""
    return literal(list(numbers), ARRAY(kind))


def texts(words: Iterable[str | None]) -> ColumnElement[Any]:
    return literal(list(words), ARRAY(Text))


def among(column: SQLColumnExpression[int], ids: NDArray[np.int64]) -> ColumnElement[bool]:
    """True for these ids. Where they are many or close together, also for those between them."""
    low, high = int(ids.min()), int(ids.max())
    if len(ids) > FEW or high - low < 2 * len(ids):
        return column.between(low, high)
    return column == any_(integers(ids.tolist()))


@contextmanager
def copying(session: Session, model: type[Base], columns: Iterable[str], form: str) -> Iterator[Copy]:
    """In the session's transaction. A fault is raised as SQLAlchemy would raise it."""
    names = sql.SQL(", ").join(map(sql.Identifier, columns))
    statement = sql.SQL("COPY {} ({}) FROM STDIN (FORMAT {})")
    connection = session.connection().connection.driver_connection
    assert connection
    try:
        with connection.cursor().copy(
            statement.format(sql.Identifier(model.__tablename__), names, sql.Identifier(form))
        ) as copy:
            yield copy
    except Error as error:
        raise DBAPIError.instance("COPY", None, error, Error) from error


def copy_rows(
    session: Session, model: type[Base], columns: Iterable[str], rows: Iterable[Sequence[object]]
) -> None:
    with copying(session, model, columns, "text") as copy:
        for row in rows:
            copy.write_row(row)
