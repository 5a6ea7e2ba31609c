"""Flat JSON objects, one a line or in an array, read as the rows of a table."""

from collections.abc import Iterator
from itertools import chain, islice

from core.errors import InputError
from core.grids import LOOKAHEAD_ROWS, Grid, Row
from core.imports import Result
from core.json_documents import Document
from runners.readers.headings import read_heading
from runners.readers.kinds import FileFormat
from runners.readers.readings import dig
from runners.readers.saved import Saved
from runners.readers.table import columns_of, read_grid

LOG_KEYS = frozenset(["level", "levelname", "severity", "msg"])


def _recognises(saved: Saved) -> bool:
    try:
        grid = next(_grids(saved))
        columns = columns_of(grid, saved)
    except (StopIteration, InputError):
        return False
    # One object with some numbers in it may be any configuration.
    is_likely = len(grid.first_rows) > 1 or any(read_heading(grid.headings[c])[1] for c in columns.values)
    return columns.are_surely_results or (is_likely and not saved.found)


def _read(saved: Saved) -> Iterator[Result]:
    return chain.from_iterable(read_grid(grid, saved) for grid in _grids(saved))


def _grids(saved: Saved) -> Iterator[Grid]:
    """A key that first turns up far down the file starts a new grid."""
    documents = (each for each in saved.documents() if LOG_KEYS.isdisjoint(each[1]))
    head = list(islice(documents, LOOKAHEAD_ROWS))
    if head and any(isinstance(dig(value, "0") or value, dict) for value in head[0][1].values()):
        return
    while head:
        headings = dict.fromkeys(key for _, document in head for key in document)
        newcomer: list[tuple[int, Document]] = []
        yield Grid(saved.name, list(headings), _rows(chain(head, documents), headings, newcomer), "point")
        head = newcomer and [*newcomer, *islice(documents, LOOKAHEAD_ROWS)]


def _rows(
    documents: Iterator[tuple[int, Document]], headings: dict[str, None], newcomer: list[tuple[int, Document]]
) -> Iterator[Row]:
    known, keys = headings.keys(), [*headings]
    for line, document in documents:
        if [*document] == keys and None not in (values := document.values()):
            yield Row(line, [*map(str, values)])
        elif document.keys() <= known:
            yield Row(line, ["" if value is None else str(value) for value in map(document.get, keys)])
        else:
            newcomer.append((line, document))
            return


FORMAT = FileFormat("JSON records", _recognises, _read, is_history=True)
