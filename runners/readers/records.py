"""Flat JSON objects, one a line or in an array, read as the rows of a table."""

from collections.abc import Iterator
from itertools import chain, islice

from core.errors import InputError
from core.grids import LOOKAHEAD_ROWS, Grid, Row
from core.imports import Result
from core.json_documents import Document
from runners.readers.kinds import FileFormat
from runners.readers.saved import Saved
from runners.readers.table import columns_of, read_grid

LOG_KEYS = frozenset(["level", "levelname", "severity", "msg"])


def _recognises(saved: Saved) -> bool:
    try:
        grid = next(_grids(saved), None)
        return grid is not None and (columns_of(grid, saved).are_surely_results or not saved.found)
    except InputError:
        return False


def _read(saved: Saved) -> Iterator[Result]:
    return chain.from_iterable(read_grid(grid, saved) for grid in _grids(saved))


def _grids(saved: Saved) -> Iterator[Grid]:
    """A key that first turns up far down the file starts a new grid."""
    documents = (each for each in saved.documents() if LOG_KEYS.isdisjoint(each[1]))
    head = list(islice(documents, LOOKAHEAD_ROWS))
    if head and any(isinstance(value, dict) for value in head[0][1].values()):
        return
    while head:
        headings = dict.fromkeys(key for _, document in head for key in document)
        newcomer: list[tuple[int, Document]] = []
        yield Grid(saved.name, list(headings), _rows(chain(head, documents), headings, newcomer), "point")
        head = newcomer and [*newcomer, *islice(documents, LOOKAHEAD_ROWS)]


def _rows(
    documents: Iterator[tuple[int, Document]], headings: dict[str, None], newcomer: list[tuple[int, Document]]
) -> Iterator[Row]:
    known = headings.keys()
    for line, document in documents:
        if not document.keys() <= known:
            newcomer.append((line, document))
            return
        yield Row(line, ["" if value is None else str(value) for value in map(document.get, known)])


FORMAT = FileFormat("JSON records", _recognises, _read, is_history=True)
