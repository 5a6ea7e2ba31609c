"""What an import stores, and the form in which it is uploaded. The values stay on disk, however many."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from tempfile import TemporaryFile
from typing import IO, Annotated

import msgspec
import numpy as np
from numpy.typing import NDArray

from core.errors import InputError
from core.metrics import Better

FORMAT = b"paceline results 1\n"
ROW = np.dtype([("series", "<i4"), ("commit", "<i4"), ("file", "<i4"), ("facts", "<i4"), ("value", "<f8")])
"""Each number is an index into the header's list. A run's facts go with its first value, else `NO_FACTS`."""
NO_FACTS = -1
ROWS_AT_ONCE = 100_000
LONGEST_LABEL = 200

Rows = NDArray[np.void]
Name = Annotated[str, msgspec.Meta(min_length=1, max_length=700)]
Index = Annotated[int, msgspec.Meta(ge=0)]


class SeriesName(msgspec.Struct, array_like=True):
    testbed: Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9._-]{0,199}\Z")]
    case: Name
    metric: Name
    unit: str
    better: Better


class Label(msgspec.Struct, array_like=True, gc=False):
    """A commit, as the files know it."""

    name: Annotated[str, msgspec.Meta(min_length=1, max_length=LONGEST_LABEL)]
    file: Index
    time: Annotated[datetime, msgspec.Meta(tz=True)] | None = None
    subject: str = ""
    author: str = ""


class RunFacts(msgspec.Struct, array_like=True):
    conditions: dict[str, str]
    details: dict[str, str]


class Header(msgspec.Struct):
    files: list[str] = []
    series: list[SeriesName] = []
    commits: list[Label] = []
    facts: list[RunFacts] = []
    follows: list[tuple[Index, Index]] = []
    """Commits of which the second comes right after the first, in the rows of some case."""
    strict: bool = False
    """A flag named the commit, so a repository that lacks it shows a typing mistake."""
    proposed: bool = False
    """The commit is a pull request's, and no part of the history."""
    directed: bool = False
    """A flag gave good directions, which replace those that are stored."""


@dataclass(frozen=True)
class Batch:
    header: Header
    spool: IO[bytes]
    start: int = 0
    """Where the rows begin in `spool`."""

    @classmethod
    def received(cls, body: IO[bytes]) -> "Batch":
        body.seek(0)
        if body.readline(len(FORMAT)) != FORMAT:
            raise InputError("Send results with `paceline import --server`, of a release no newer than mine.")
        try:
            batch = cls(msgspec.json.decode(body.readline(), type=Header), body, body.tell())
            batch.check()
        except (msgspec.DecodeError, ValueError) as error:
            raise InputError(f"The upload is damaged: {error}.") from None
        return batch

    def check(self) -> None:
        header = self.header
        sizes = {"series": len(header.series), "commit": len(header.commits), "file": len(header.files)}
        sound = next(self.chunks(), None) is not None
        sound &= all(label.file < len(header.files) for label in header.commits)
        sound &= all(max(pair) < len(header.commits) for pair in header.follows)
        for rows in self.chunks():
            sound &= all(0 <= rows[key].min() <= rows[key].max() < sizes[key] for key in sizes)
            sound &= NO_FACTS <= rows["facts"].min() <= rows["facts"].max() < len(header.facts)
            sound &= bool(np.isfinite(rows["value"]).all())
        if not sound:
            raise ValueError(
                "it has no value, one that is not finite, or one whose series, commit or file is not listed"
            )

    def body(self) -> Iterator[bytes]:
        yield FORMAT + msgspec.json.encode(self.header) + b"\n"
        yield from (rows.tobytes() for rows in self.chunks())

    def chunks(self) -> Iterator[Rows]:
        self.spool.seek(self.start)
        while chunk := self.spool.read(ROWS_AT_ONCE * ROW.itemsize):
            yield np.frombuffer(chunk, ROW)

    def sizes(self) -> NDArray[np.int64]:
        """How many values each series has."""
        count = len(self.header.series)
        each = (np.bincount(rows["series"], minlength=count) for rows in self.chunks())
        return sum(each, np.zeros(count, dtype=np.int64))

    def last_values(self) -> list[float]:
        last = np.zeros(len(self.header.series))
        for rows in self.chunks():
            last[rows["series"]] = rows["value"]
        return list(map(float, last))

    def by_series(self) -> Iterator[Rows]:
        """A few whole series at a time. They are put together from a second file, of sorted chunks."""
        group_of = np.cumsum(self.sizes()) // ROWS_AT_ONCE
        pieces: dict[int, list[tuple[int, int]]] = defaultdict(list)
        with TemporaryFile() as file:
            for rows in self.chunks():
                groups, start = group_of[rows["series"]], file.tell()
                file.write(rows[np.argsort(groups, kind="stable")].tobytes())
                for group, count in zip(
                    *(each.tolist() for each in np.unique(groups, return_counts=True)), strict=True
                ):
                    pieces[group].append((start, count * ROW.itemsize))
                    start += count * ROW.itemsize
            file.flush()
            for group in sorted(pieces):
                yield np.frombuffer(
                    b"".join(os.pread(file.fileno(), size, start) for start, size in pieces[group]), ROW
                )
