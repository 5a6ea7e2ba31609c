"""CSV as people save it: any delimiter, a `sep=` line, titles, blank rows, and headers that repeat."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice

from core.errors import InputError
from core.grids import Grid, Row
from core.numerals import Decimal, read_numeral
from core.table_layout import column_key, find_delimiter, find_header

LAYOUT_LINES = 200
_END = "\x1e"
_RULE = re.compile(r":?-+:?")
_TOTALS = frozenset(
    ["total", "totals", "grand total", "subtotal", "sum", "average", "mean", "median", "summe", "gesamt"]
)


class Table(Grid):
    """`source` names the file in errors. `known` holds keys that mark the header, to tell it from a title."""

    def __init__(
        self,
        lines: Iterable[str],
        source: str,
        known: Collection[str] = (),
        decimal: Decimal | None = None,
        first_line: int = 1,
    ) -> None:
        self.delimiter, rows = _split(iter(lines), source, first_line)
        head = list(islice(rows, LAYOUT_LINES))
        if not head:
            raise InputError(f"{source} is empty.")
        start, has_header = find_header([row.cells for row in head], known)
        headings = head[start].cells if has_header else [""] * len(head[start].cells)
        super().__init__(source, headings, self._fitted(chain(head[start + has_header :], rows)), decimal)

    def _fitted(self, rows: Iterable[Row]) -> Iterator[Row]:
        width, last_heading = len(self.keys), self.headings[-1].lower()
        for row in rows:
            cells = row.cells
            if len(cells) < width:
                cells += [""] * (width - len(cells))
            elif len(cells) > width:
                raise InputError(
                    f"{self.source}, line {row.line}: {len(cells)} cells, but the table has {width} "
                    f"columns. Put quotes around any value that holds {self.delimiter!r}."
                )
            # Files that were joined repeat their header.
            if cells[-1].lower() != last_heading or list(map(column_key, cells)) != self.keys:
                yield row


def is_total(cell: str) -> bool:
    """Whether a cell labels the kind of row that a spreadsheet adds under its data."""
    return cell.lower().rstrip(":") in _TOTALS


def is_total_row(cells: list[str]) -> bool:
    """Such a label, with nothing but numbers beside it."""
    words = [cell for cell in cells if read_numeral(cell) is None]
    return len(words) == 1 and is_total(words[0])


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
            if raw and _END in raw[-1] and raw != [_END] and raw[-1].endswith(_END):
                raise InputError(unclosed.format(source, line))
            cells = [*map(str.strip, raw)]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not ((len(cells) == 1 or "--" in cells[-1]) and _is_decoration(cells)):
                yield Row(line, cells)
            line = reader.line_num + first_line
    except csv.Error as error:
        raise InputError(unclosed.format(source, line)) from error


def _is_decoration(cells: list[str]) -> bool:
    """A comment, or Markdown's fence or rule."""
    if len(cells) == 1:
        return cells[0].startswith(("# ", "```"))
    return all(_RULE.fullmatch(cell) for cell in cells if cell)
