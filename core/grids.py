"""Rows of cells under headings, and the numbers in them. A column's decimal mark is learnt as it is read."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

from core.errors import InputError
from core.numerals import Decimal, Numeral, is_number, read_numeral, split_unit
from core.table_layout import column_key

LOOKAHEAD_ROWS = 2000


@dataclass(slots=True)
class Row:
    line: int
    cells: list[str]


class Grid:
    """Iterate once for the rows, each with a cell for every column. Only `first_rows` are held."""

    delimiter = ","

    def __init__(
        self, source: str, headings: list[str], rows: Iterator[Row], decimal: Decimal | None
    ) -> None:
        self.source, self.headings = source, headings
        self.keys = [column_key(heading) for heading in headings]
        self.first_rows = list(islice(rows, LOOKAHEAD_ROWS))
        self.goes_on = len(self.first_rows) == LOOKAHEAD_ROWS
        self.units = [""] * len(headings)
        if self._has_row_of_units():
            self.units = [cell.strip("()[]-") for cell in self.first_rows.pop(0).cells]
        self._later_rows = rows
        self._decimal = decimal
        self._proven: dict[int, set[Decimal]] = {}
        self._assumed: dict[int, tuple[Decimal, Row]] = {}
        self._settled = [decimal] * len(headings)

    def __iter__(self) -> Iterator[Row]:
        return chain(self.first_rows, self._later_rows)

    def is_numeric(self, column: int) -> bool:
        """Whether most of a column's first values are numbers."""
        cells = [row.cells[column] for row in self.first_rows if row.cells[column]][:100]
        return sum(map(is_number, cells)) > sum(_numeral(cell) is None for cell in cells)

    def unit(self, row: Row, column: int) -> str:
        """As written in the cell. A percentage is read as a ratio."""
        return "ratio" if row.cells[column].endswith("%") else split_unit(row.cells[column])[1]

    def plain_number(self, cell: str, column: int) -> float | None:
        """The quick way: None unless the cell is a bare number, in a form that raises no question."""
        mark = self._settled[column]
        try:
            if mark == "point" or cell.isdecimal():
                return float(cell)
            return float(cell.replace(",", ".")) if mark and "." not in cell else None
        except ValueError:
            return None

    def number(self, row: Row, column: int) -> float:
        """NaN for a missing value. `1,234` is read as the other numbers of its column are written."""
        numeral = _numeral(row.cells[column])
        if numeral is None:
            raise self.error(row, column, "is not a number. Correct it, or write NaN for a missing value")
        if mark := numeral.proves:
            self._learn(column, mark)
        elif numeral.is_ambiguous:
            mark = self._decimal or self._infer(row, column)
        if mark and not self._decimal:
            self._settled[column] = mark if self._marks(column) <= {mark} else None
        value = numeral.comma if mark == "comma" else numeral.point
        return math.nan if value is None else value

    def error(self, row: Row, column: int, problem: str) -> InputError:
        where = f' in the column "{self.headings[column]}"' if self.headings[column] else ""
        return InputError(f'{self.source}, line {row.line}: "{row.cells[column][:60]}"{where} {problem}.')

    def _has_row_of_units(self) -> bool:
        if not any(self.keys) or len(self.first_rows) < 2 or len(self.keys) < 2:
            return False
        first, second = (row.cells for row in self.first_rows[:2])
        unlabelled = read_numeral(first[0]) is not None
        return unlabelled and not re.search(r"\d", "".join(first)) and any(map(is_number, second))

    def _marks(self, column: int) -> set[Decimal]:
        if column not in self._proven:
            numerals = map(_numeral, {row.cells[column] for row in self.first_rows})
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
        numeral = _numeral(row.cells[column])
        assert numeral is not None
        return self.error(
            row,
            column,
            f"could be {numeral.point:g} or {numeral.comma:g}. "
            "Pass --decimal point for the first, or --decimal comma for the second",
        )


def _numeral(cell: str) -> Numeral | None:
    return read_numeral(split_unit(cell)[0])
