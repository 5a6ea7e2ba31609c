"""What each column of a plain table is for: long (`series,commit,value`), wide, or a bare column."""

import re
from collections import defaultdict
from dataclasses import dataclass

from core.dates import read_time
from core.errors import InputError
from core.grids import Grid
from core.metrics import METRICS
from runners.readers.headings import read_heading, split_heading
from runners.readers.saved import NoResults
from runners.readers.vocabulary import (
    CASES,
    COMMITS,
    DIMENSIONS,
    ORDINALS,
    PARAMETERS,
    RELEASES,
    TIMES,
    is_private,
)

ROLES = {
    "metric": ("metric", "metric_name", "measure"),
    "unit": ("unit", "units"),
    "project": ("project",),
    "branch": ("branch",),
    "testbed": ("testbed",),
    "subject": ("subject", "commit_message"),
}
KNOWN = frozenset([*CASES, *COMMITS, *RELEASES, *TIMES, *ORDINALS, *sum(ROLES.values(), ()), "value"])


@dataclass(frozen=True)
class Columns:
    """Each is a column's number."""

    values: list[int]
    late: list[int]
    """Those of `values` that are empty in all the first rows. They may turn out to hold text."""
    names: list[int]
    """Together they name the case."""
    commit: int | None
    time: int | None
    roles: dict[str, int]
    """By the keys of `ROLES`."""
    are_surely_results: bool


def find_columns(grid: Grid, *, commit_is_known: bool) -> Columns:
    """Where the path or a flag gives the commit, no column is taken for one on a guess."""
    keys = grid.keys
    if not any(keys) and len(keys) > 1:
        raise InputError(f"{grid.source} has no header. Add a first line such as: series,commit,value")
    roles = {role: found[0] for role, names in ROLES.items() if (found := _named(grid, names))}
    names = _named(grid, CASES)
    dated = [column for column in _named(grid, TIMES) if _holds_times(grid, column)]
    labels = [c for c in _named(grid, (*COMMITS, *RELEASES, *TIMES)) if c not in dated and _labels(grid, c)]
    ordinals = _named(grid, ORDINALS)
    taken = {*roles.values(), *names, *dated, *labels, *ordinals}
    others = [column for column in range(len(keys)) if column not in taken]
    values = _values(grid, others)
    others = [column for column in others if column not in values and not is_private(keys[column])]
    identity = [*names, *roles.values(), *(labels + dated + ordinals)[:1]]
    is_wide = not any(map(is_value, (grid.headings[column] for column in values)))
    settings = [
        column
        for column in others
        if (keys[column] in PARAMETERS and (is_wide or not names))
        or (keys[column] in DIMENSIONS and not names)
        or _tells_series_apart(grid, column, identity, is_labelled=bool(labels + dated + ordinals))
    ]
    settings.sort(key=lambda column: (keys[column] in PARAMETERS, keys[column]))
    others = [column for column in others if column not in settings]
    if commit_is_known and not labels and not names:
        names = [column for column in others if not grid.is_numeric(column)][:1]
    guesses = [] if commit_is_known or dated else ordinals + others
    known = any(read_heading(grid.headings[column])[0] in METRICS for column in values)
    sure = known or not is_wide or bool(dated or _named(grid, COMMITS))
    commit, time = next(iter(labels + guesses), None), next(iter(dated), None)
    late = [column for column in values if _awaits_numbers(grid, column)]
    return Columns(values, late, names + settings, commit, time, roles, sure)


def is_value(heading: str) -> bool:
    """Whether a heading leaves the metric's name open."""
    return split_heading(heading)[0] == "value"


def _named(grid: Grid, names: tuple[str, ...]) -> list[int]:
    return [grid.keys.index(name) for name in names if name in grid.keys]


def _holds_times(grid: Grid, column: int) -> bool:
    cells = [row.cells[column] for row in grid.first_rows if row.cells[column]][:20]
    if grid.keys[column] == "time" and grid.is_numeric(column):
        return all(cell.isdecimal() and len(cell) in (10, 13) and read_time(cell) for cell in cells)
    times = sum(bool(read_time(cell, "day-first") or read_time(cell, "month-first")) for cell in cells)
    return times >= max(len(cells) / 2, 1)


def _labels(grid: Grid, column: int) -> bool:
    """A column "time" of numbers is a metric."""
    is_filled = any(row.cells[column] for row in grid.first_rows)
    return is_filled and not (grid.keys[column] == "time" and grid.is_numeric(column))


def _values(grid: Grid, columns: list[int]) -> list[int]:
    values = [column for column in columns if is_value(grid.headings[column])] or [
        column
        for column in columns
        if (grid.keys[column] or len(grid.keys) == 1)
        and grid.keys[column] not in (*PARAMETERS, *DIMENSIONS)
        and (grid.is_numeric(column) or _awaits_numbers(grid, column) or _names_a_metric(grid, column))
    ]
    if not values:
        raise NoResults(grid.source, "has no column of numbers", "Give it the columns series,commit,value.")
    if len({read_heading(grid.headings[column])[0] for column in values}) < len(values):
        raise InputError(f"{grid.source} has two columns of numbers under one name. Rename one of them.")
    return values


def _names_a_metric(grid: Grid, column: int) -> bool:
    """Then cells that are no numbers are faults, and no reason to pass over the column."""
    name, unit = read_heading(grid.headings[column])
    return (name in METRICS or bool(unit)) and any(
        re.search(r"\d", row.cells[column]) for row in grid.first_rows
    )


def _awaits_numbers(grid: Grid, column: int) -> bool:
    """A metric that was added later is empty all through the first rows."""
    return grid.goes_on and not any(row.cells[column] for row in grid.first_rows)


def _tells_series_apart(grid: Grid, column: int, identity: list[int], *, is_labelled: bool) -> bool:
    """A column such as `gpu`, whose few values each commit goes through. Mixed, they pass as noise."""
    seen = defaultdict(set)
    for row in grid.first_rows:
        seen[tuple(row.cells[each] for each in identity)].add(row.cells[column])
    is_few = is_labelled and len(set().union(*seen.values())) <= len(grid.first_rows) / 4
    is_setting = grid.keys[column] in (*PARAMETERS, *DIMENSIONS)
    return (is_few or is_setting) and any(len(cells) > 1 for cells in seen.values())
