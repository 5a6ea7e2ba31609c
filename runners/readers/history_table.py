"""A history in a table: long (`series,commit,value`), wide (a column for each series), or a bare column."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from core.errors import InputError
from core.histories import Point
from core.numerals import Decimal
from core.tables import Row, Table, is_total
from runners.readers.saved import Saved

SERIES = (
    "series",
    "series_name",
    "project",
    "branch",
    "testbed",
    "benchmark",
    "test",
    "case",
    "name",
    "metric",
)
COMMIT = (
    *("commit", "sha", "commit_sha", "commit_id", "commit_hash", "git_sha", "git_commit", "hash"),
    *("revision", "rev", "version", "tag", "release", "pr", "build", "build_id", "build_number"),
    *("date", "datetime", "timestamp", "run", "run_id", "launch", "round", "index", "id"),
)
"""Columns that say when a point was taken. The first of them that a table has labels its points."""


@dataclass(frozen=True)
class Columns:
    names: list[int]
    commit: int | None
    values: list[int]
    unit: int | None


def read(saved: Saved, decimal: Decimal | None) -> Iterator[Point]:
    table = Table(saved.lines, saved.name, known=(*SERIES, *COMMIT, "value"), decimal=decimal)
    columns = _columns(table)
    for row in table:
        commit = "" if columns.commit is None else row.cells[columns.commit]
        if _is_footer(row, columns):
            continue
        row_unit = "" if columns.unit is None else row.cells[columns.unit]
        for column in columns.values:
            if row.cells[column] or len(columns.values) == 1:
                name = _name(table, row, columns, column)
                yield Point(name, commit, table.number(row, column), table.unit(row, column) or row_unit)


def _columns(table: Table) -> Columns:
    keys = table.keys
    if not table.has_header and len(keys) > 1:
        raise InputError(f"{table.source} has no header. Add a first line such as: series,commit,value")
    names = [column for column, key in enumerate(keys) if key in SERIES]
    labels = [keys.index(key) for key in COMMIT if key in keys]
    unit = keys.index("unit") if "unit" in keys else None
    others = [column for column in range(len(keys)) if column not in (*names, *labels, unit)]
    if "value" in keys:
        values = [column for column in others if keys[column] == "value"]
    else:
        values = [
            column for column in others if table.is_numeric(column) and (keys[column] or len(keys) == 1)
        ]
    if not values:
        raise InputError(f"{table.source} has no column of numbers. Give it the columns series,commit,value.")
    if len({keys[column] for column in values}) < len(values):
        raise InputError(f"{table.source} has two columns of numbers under one name. Rename one of them.")
    others = [column for column in others if column not in values]
    if labels:
        names += [column for column in others if _tells_series_apart(table, column, [*names, labels[0]])]
    return Columns(names, next(iter(labels + others), None), values, unit)


def _tells_series_apart(table: Table, column: int, identity: list[int]) -> bool:
    """A column such as `gpu`, whose few values each commit goes through. Mixed, they pass as noise."""
    seen = defaultdict(set)
    for row in table.first_rows:
        seen[tuple(row.cells[each] for each in identity)].add(row.cells[column])
    distinct = len(set().union(*seen.values()))
    return any(len(cells) > 1 for cells in seen.values()) and distinct <= len(table.first_rows) / 4


def _is_footer(row: Row, columns: Columns) -> bool:
    """A total or a note. A series may be named "total", and a row that holds just a commit is a gap."""
    if columns.commit is not None and is_total(row.cells[columns.commit] or row.cells[0]):
        return True
    return bool(columns.names) and 0 not in columns.values and not any(row.cells[1:])


def _name(table: Table, row: Row, columns: Columns, column: int) -> str:
    parts = [row.cells[each] for each in columns.names if row.cells[each]]
    if len(columns.values) > 1 or not parts:
        parts.append(table.headings[column] or Path(table.source).stem)
    return " / ".join(parts)
