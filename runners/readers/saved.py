"""A file as the readers see it. They may go through it as often as they like."""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import count
from pathlib import PurePosixPath

from core import text
from core.errors import InputError
from core.imports import Options
from core.json_documents import Document, numbered_documents
from core.tables import Table
from runners.readers.origins import Origin
from runners.readers.walk import Entry

PIECE_BYTES = 1 << 18
SAMPLE_CHARACTERS = 4_000_000


class NoResults(InputError):
    """The file is not broken: it is something else."""

    def __init__(self, name: str, reason: str, advice: str = "") -> None:
        super().__init__(f"{name} {reason}. {advice}".rstrip())
        self.reason = reason


class Saved:
    def __init__(self, entry: Entry, options: Options, origin: Origin) -> None:
        self.name, self.found, self.siblings = entry.name, entry.found, entry.siblings
        self.options, self.origin = options, origin
        self.base_name = PurePosixPath(self.name).name
        self.suffix = PurePosixPath(re.sub(r"\.(gz|bz2|xz)$", "", self.name.lower())).suffix
        self.warnings: list[str] = []
        self._file = entry.file

    @property
    def in_case(self) -> bool:
        """Whether the workload has a name already, so that a result's own need only tell it from the rest."""
        return self.options.case is not None

    @cached_property
    def sample(self) -> str:
        """The start of the text, by which a format is recognised. It stops at a NUL, as in a binary file."""
        pieces: list[str] = []
        for piece in self.pieces():
            pieces.append(piece)
            if "\0" in piece or len(pieces) * PIECE_BYTES > SAMPLE_CHARACTERS:
                break
        return "".join(pieces)

    @cached_property
    def lowered(self) -> str:
        return self.sample.lower()

    def pieces(self) -> Iterator[str]:
        return (text.COLOUR.sub("", piece) for piece in text.pieces(self._chunks()))

    def lines(self) -> Iterator[str]:
        return text.split_lines(self.pieces())

    def documents(self) -> Iterator[tuple[int, Document]]:
        return numbered_documents(self.pieces(), self.name)

    def tables(self, header: re.Pattern[str], only: str = "") -> Iterator[tuple[Table, str]]:
        """A table from each header to the next, of the lines that start with `only`, and all that text."""
        lines = list(self.lines())
        starts = [number for number, line in enumerate(lines) if header.search(line)]
        for start, end in zip(starts, [*starts[1:], None], strict=False):
            # Other lines go blank, which keeps the line numbers.
            kept = [line if line.lstrip().startswith(only) else "\n" for line in lines[start:end]]
            known = re.findall(r"\w+", lines[start].lower())
            yield Table(kept, self.name, known, self.options.decimal, start + 1), "".join(lines[start:end])

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    def _chunks(self) -> Iterator[bytes]:
        for position in count(step=PIECE_BYTES):
            try:
                self._file.seek(position)
                chunk = self._file.read(PIECE_BYTES)
            except OSError as error:
                raise InputError(f"Cannot read {self.name}: {error.strerror}.") from error
            if not chunk:
                return
            yield chunk
