"""Finds a table's delimiter and header from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from itertools import pairwise

from core.numerals import is_number, read_numeral

# A comma also turns up in numbers and in prose, so it loses every tie.
DELIMITERS = "\t;|,"
NO_DELIMITER = "\x1f"


def column_key(heading: str) -> str:
    """ "Commit SHA", "commit-sha" and "# commit_sha" are one column."""
    return re.sub(r"[\s_-]+", "_", heading.lstrip("#").strip().casefold())


def find_delimiter(lines: list[str]) -> str:
    """The delimiter that cuts the most lines into the same number of cells."""
    lines = [line for line in lines if line.strip()]
    scores = {delimiter: _even_rows(lines, delimiter) for delimiter in DELIMITERS}
    best = max(scores, key=scores.__getitem__)
    if not scores[best] or (best == "," and _is_one_column(lines)):
        return NO_DELIMITER
    return best


def find_header(rows: list[list[str]], known: Collection[str]) -> tuple[int, bool]:
    """The row at which the table starts, below any title, and whether that row is a header."""
    width = Counter(map(len, rows)).most_common(1)[0][0]
    wide = [number for number, row in enumerate(rows) if len(row) >= width]
    matches = [len({column_key(cell) for cell in row}.intersection(known)) for row in rows]
    first_data = next((n for n in wide if any(map(is_number, rows[n])) and not matches[n]), None)
    named = [
        n for n in range(len(rows) if first_data is None else first_data) if matches[n] > (n not in wide)
    ]
    if named:
        return max(named, key=lambda number: (matches[number], len(rows[number]))), True
    if first_data is None:
        return wide[0], True
    above = [number for number in wide if number < first_data and not _is_gap(rows[number])]
    if above:
        return above[-1], True
    return next(number for number in wide if number == first_data or _is_gap(rows[number])), False


def _is_gap(row: list[str]) -> bool:
    return all(read_numeral(cell) is not None for cell in row)


def _even_rows(lines: list[str], delimiter: str) -> int:
    widths: list[int] = []
    with suppress(csv.Error):
        widths.extend(map(len, csv.reader(lines, delimiter=delimiter, skipinitialspace=True)))
    split = Counter(width for width in widths if width > 1)
    return max(split.values()) if split.total() > len(widths) / 4 else 0


def _is_one_column(lines: list[str]) -> bool:
    """Lines such as `10,5` are numbers, if the header names one column. With none, unless they count up."""
    first = next((number for number, line in enumerate(lines) if is_number(line)), None)
    if first is None or sum(map(is_number, lines[first:])) <= 0.9 * len(lines[first:]):
        return False
    split = [line.split(",") for line in lines[first:] if "," in line and is_number(line)]
    if not split:
        return True
    if first:
        return all(lines[first - 1].count(",") != len(parts) - 1 for parts in split)
    wholes = [int(parts[0]) for parts in split if parts[0].isdecimal()]
    return len(wholes) < 3 or not all(earlier < later for earlier, later in pairwise(wholes))
