"""CSV as people save it: any delimiter, a `sep=` line, titles, blank rows, any case, decimal commas."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

from core.errors import InputError
from core.numerals import Decimal, Numeral, is_number, read_numeral, split_unit
from core.table_layout import column_key, find_delimiter, find_header

LAYOUT_LINES = 200
LOOKAHEAD_ROWS = 2000
_END = "\x1e"
_RULE = re.compile(r":?-+:?")


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]


class Table:
    """Iterate once for the rows, each with a stripped cell for every column. Only `first_rows` are held.

    `source` names the file in errors. `known` holds keys that mark the header, to tell it from a title.
    """

    def __init__(
        self,
        lines: Iterable[str],
        source: str,
        known: Collection[str] = (),
        decimal: Decimal | None = None,
        first_line: int = 1,
    ) -> None:
        self.source = source
        self.delimiter, rows = _split(iter(lines), source, first_line)
        head = list(islice(rows, LOOKAHEAD_ROWS))
        if not head:
            raise InputError(f"{source} is empty.")
        start, self.has_header = find_header([row.cells for row in head[:LAYOUT_LINES]], known)
        self.headings = head[start].cells if self.has_header else [""] * len(head[start].cells)
        self.keys = [column_key(heading) for heading in self.headings]
        self.first_rows = list(self._fitted(head[start + self.has_header :]))
        self._units = self.first_rows.pop(0).cells if self._has_row_of_units() else [""] * len(self.keys)
        self._later_rows = self._fitted(rows)
        self._decimal = decimal
        self._proven: dict[int, set[Decimal]] = {}
        self._assumed: dict[int, tuple[Decimal, Row]] = {}

    def __iter__(self) -> Iterator[Row]:
        return chain(self.first_rows, self._later_rows)

    def is_numeric(self, column: int) -> bool:
        """Whether most of a column's first values are numbers."""
        numbers = sum(is_number(row.cells[column]) for row in self.first_rows)
        return numbers > sum(_numeral(row, column) is None for row in self.first_rows)

    def unit(self, row: Row, column: int) -> str:
        """As written in the cell, or in a row of units under the header."""
        return split_unit(row.cells[column])[1] or self._units[column].strip("()[]-")

    def number(self, row: Row, column: int) -> float:
        """NaN for a missing value. `1,234` is read as the other numbers of its column are written."""
        numeral = _numeral(row, column)
        if numeral is None:
            raise self._error(row, column, "is not a number. Correct it, or write NaN for a missing value")
        if mark := numeral.proves:
            self._learn(column, mark)
        elif numeral.is_ambiguous:
            mark = self._decimal or self._infer(row, column)
        value = numeral.comma if mark == "comma" else numeral.point
        assert value is not None
        return value

    def _has_row_of_units(self) -> bool:
        if not self.has_header or len(self.first_rows) < 2 or len(self.keys) < 2:
            return False
        first, second = (row.cells for row in self.first_rows[:2])
        unlabelled = read_numeral(first[0]) is not None
        return unlabelled and not re.search(r"\d", "".join(first)) and any(map(is_number, second))

    def _fitted(self, rows: Iterable[Row]) -> Iterator[Row]:
        width = len(self.keys)
        for row in rows:
            if len(row.cells) > width:
                raise InputError(
                    f"{self.source}, line {row.line}: {len(row.cells)} cells, but the table has {width} "
                    f"columns. Put quotes around any value that holds {self.delimiter!r}."
                )
            # Files that were joined repeat their header.
            if column_key(row.cells[-1]) != self.keys[-1] or list(map(column_key, row.cells)) != self.keys:
                yield Row(row.line, row.cells + [""] * (width - len(row.cells)))

    def _marks(self, column: int) -> set[Decimal]:
        if column not in self._proven:
            numerals = (_numeral(row, column) for row in self.first_rows)
            self._proven[column] = {each.proves for each in numerals if each and each.proves}
        return self._proven[column]

    def _learn(self, column: int, mark: Decimal) -> None:
        self._marks(column).add(mark)
        if column in self._assumed and self._assumed[column][0] != mark:
            raise self._ambiguous(self._assumed[column][1], column)

    def _infer(self, row: Row, column: int) -> Decimal:
        if column not in self._assumed:
            self._assumed[column] = self._likely_mark(row, column), row
        return self._assumed[column][0]

    def _likely_mark(self, row: Row, column: int) -> Decimal:
        marks = self._marks(column)
        if not marks:
            # Versions and dates hold points too, so only another column's comma is evidence by itself.
            others = set[Decimal]().union(*map(self._marks, range(len(self.keys))))
            semicolons = self.delimiter == ";"
            if "comma" in others:
                marks = others
            elif "." in row.cells[column] and (others or not semicolons):
                marks = {"point"}
        if len(marks) != 1:
            raise self._ambiguous(row, column)
        return next(iter(marks))

    def _ambiguous(self, row: Row, column: int) -> InputError:
        numeral = _numeral(row, column)
        assert numeral is not None
        return self._error(
            row,
            column,
            f"could be {numeral.point:g} or {numeral.comma:g}. "
            "Pass --decimal point for the first, or --decimal comma for the second",
        )

    def _error(self, row: Row, column: int, problem: str) -> InputError:
        where = f' in the column "{self.headings[column]}"' if self.headings[column] else ""
        return InputError(f'{self.source}, line {row.line}: "{row.cells[column][:60]}"{where} {problem}.')


def is_total(cell: str) -> bool:
    """Whether a cell labels the kind of row that a spreadsheet adds under its data."""
    return cell.lower().rstrip(":") in ("total", "totals", "grand total", "sum", "average", "mean", "median")


def _numeral(row: Row, column: int) -> Numeral | None:
    return read_numeral(split_unit(row.cells[column])[0])


def _split(lines: Iterator[str], source: str, first_line: int) -> tuple[str, Iterator[Row]]:
    head = list(islice(lines, LAYOUT_LINES))
    if any("\0" in line for line in head):
        raise InputError(f"{source} is not a text file. If it is a spreadsheet, save it as CSV.")
    if head and (declared := re.match(r'"?sep=(.)', head[0], re.IGNORECASE)):
        delimiter, head[0] = declared[1], "\n"
    else:
        delimiter = find_delimiter(head)
    return delimiter, _rows(chain(head, lines), delimiter, source, first_line)


def _rows(lines: Iterable[str], delimiter: str, source: str, first_line: int) -> Iterator[Row]:
    """The rows that hold something, without their empty last cells."""
    # An unclosed quote would swallow the rest in silence. It then swallows this last line too.
    reader = csv.reader(chain(lines, [_END]), delimiter=delimiter, skipinitialspace=True)
    line = first_line
    unclosed = "{}, line {}: a quote opens here and does not close. Close it or remove it."
    try:
        for raw in reader:
            if raw and raw != [_END] and raw[-1].endswith(_END):
                raise InputError(unclosed.format(source, line))
            cells = [cell.strip() for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not _is_decoration(cells):
                yield Row(line, cells)
            line = reader.line_num + first_line
    except csv.Error as error:
        raise InputError(unclosed.format(source, line)) from error


def _is_decoration(cells: list[str]) -> bool:
    """A comment, or Markdown's fence or rule."""
    if cells[0].startswith(("# ", "```")) and len(cells) == 1:
        return True
    return "--" in cells[-1] and all(_RULE.fullmatch(cell) for cell in cells if cell) and len(cells) > 1
