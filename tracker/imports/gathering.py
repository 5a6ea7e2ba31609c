"""Gathers what the readers give into a batch. A file that turns out to be bad leaves nothing in it."""

import hashlib
import re
from array import array
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import IO, Any

import msgspec
import numpy as np

from core.errors import InputError
from core.imports import Options, Result, ResultFile
from core.labels import is_sha, is_version
from core.metrics import BARE_NAMES, Metric
from tracker.imports.batch import (
    LONGEST_LABEL,
    NO_FACTS,
    ROW,
    ROWS_AT_ONCE,
    Batch,
    Header,
    Label,
    RunFacts,
    SeriesName,
)

TESTBED = "imported"
BARE = "value"
USUAL_TESTBEDS = (None, "", "default", TESTBED)
USUAL_BRANCHES = (None, "", "main", "master", "(imported)")


@dataclass
class Reading:
    """One file, as far as it has been read."""

    file: ResultFile
    number: int
    values: int = 0
    void: int = 0
    labels: dict[str, tuple[int, Label]] = field(default_factory=dict)
    """By what the file writes: the commit's index, and what this file says of it."""
    follows: set[tuple[int, int]] = field(default_factory=set)
    unnamed: Counter[str] = field(default_factory=Counter)
    """By case, how many results name neither a commit nor a date."""
    fingerprint: str = ""


class Gathering:
    def __init__(self, spool: IO[bytes], options: Options, testbed: str | None = None) -> None:
        self.spool, self.options, self.testbed = spool, options, testbed
        self.files: list[str] = []
        self.labels: list[Label] = []
        self.follows: set[tuple[int, int]] = set()
        self.modified: dict[int, datetime] = {}
        """For commits that have a file to themselves, when that was written."""
        self.commits: dict[str, int] = {}
        self.series: dict[tuple[str, str, str, str | None, str | None], int] = {}
        self.names: list[SeriesName] = []
        self.facts: dict[bytes, int] = {}

    def add(self, file: ResultFile) -> Reading:
        """Raises `InputError` for a bad file."""
        reading = Reading(file, len(self.files))
        tables: list[dict[Any, int]] = [self.commits, self.series, self.facts]
        start, sizes = self.spool.tell(), list(map(len, tables))
        try:
            self._read(reading)
        except InputError:
            self.spool.truncate(self.spool.seek(start))
            for table, size in zip(tables, sizes, strict=True):
                for _ in range(len(table) - size):
                    table.popitem()
            del self.names[len(self.series) :]
            raise
        self._keep(reading)
        return reading

    def batch(self, known: Label | None = None, *, proposed: bool = False) -> Batch:
        """`known` is a commit as git describes it, which outranks what files say."""
        if known and (index := self.commits.get(known.name)) is not None:
            self.labels[index] = msgspec.structs.replace(known, file=self.labels[index].file)
        self._date_by_files()
        header = Header(
            files=self.files,
            series=self.names,
            commits=self.labels,
            facts=[msgspec.json.decode(each, type=RunFacts) for each in self.facts],
            follows=sorted(self.follows),
            strict=self.options.commit is not None,
            proposed=proposed,
            directed=bool(self.options.better),
        )
        return Batch(header, self.spool)

    def _read(self, reading: Reading) -> None:
        """This loop runs for each of millions of rows."""
        labels, series, last = reading.labels, self.series, dict[str, int]()
        numbers = array("d")
        for result in reading.file.results:
            if result.reason is not None or not result.values:
                reading.void += result.reason is not None
                continue
            case, written = result.case, result.commit or _stand_in(result, reading)
            commit = (labels.get(written) or self._label(written, result, reading))[0]
            if (before := last.get(case, commit)) != commit:
                reading.follows.add((before, commit))
            last[case] = commit
            facts = self._facts(result) if result.conditions or result.details else NO_FACTS
            for metric, value in result.values:
                key = case, metric.name, metric.unit, result.testbed, result.branch
                if (index := series.get(key)) is None:
                    index = series[key] = len(series)
                    self.names.append(self._name(result, metric))
                numbers.extend((index, commit, facts, value))
                facts = NO_FACTS
            if len(numbers) >= ROWS_AT_ONCE:
                self._write(numbers, reading)
        self._write(numbers, reading)

    def _write(self, numbers: "array[float]", reading: Reading) -> None:
        rows = np.empty(len(numbers) // 4, ROW)
        rows["series"], rows["commit"], rows["facts"], rows["value"] = np.array(numbers).reshape(-1, 4).T
        rows["file"] = reading.number
        self.spool.write(rows.tobytes())
        reading.values += len(rows)
        del numbers[:]

    def _label(self, written: str, result: Result, reading: Reading) -> tuple[int, Label]:
        if len(written) > LONGEST_LABEL:
            where = f"{reading.file.name}, line {result.line}" if result.line else reading.file.name
            raise InputError(f'{where}: "{written[:40]}…" is too long for a commit. Check its column.')
        name = written.lower() if is_sha(written) else written
        label = Label(name, reading.number, result.committed_at or result.time, result.subject or "")
        reading.labels[written] = self.commits.setdefault(name, len(self.commits)), label
        return reading.labels[written]

    def _facts(self, result: Result) -> int:
        facts = msgspec.json.encode([dict(result.conditions), dict(result.details)], order="sorted")
        return self.facts.setdefault(facts, len(self.facts))

    def _name(self, result: Result, metric: Metric) -> SeriesName:
        """A file's own testbeds and branches stay apart from each other, and from every runner's."""
        testbed, case = self.testbed or TESTBED, result.case
        if result.testbed and result.testbed not in (*USUAL_TESTBEDS, self.testbed):
            own = re.sub(r"[^A-Za-z0-9._-]+", "-", result.testbed).removeprefix(f"{TESTBED}-")
            testbed = f"{testbed}-{own}"[:200]
        if result.branch not in USUAL_BRANCHES:
            case = f"{case} ({result.branch})"[:500]
        if metric.name not in BARE_NAMES or metric.unit:
            return SeriesName(testbed, case, metric.name, metric.unit, metric.better)
        # One name whichever way is better, so that a later --better corrects the series and adds none.
        is_guess = metric.better == "neither" and "neither" not in self.options.better.values()
        return SeriesName(testbed, case, BARE, "", "lower" if is_guess else metric.better)

    def _keep(self, reading: Reading) -> None:
        self.files.append(reading.file.name)
        for index, label in reading.labels.values():
            if index == len(self.labels):
                self.labels.append(label)
            kept = self.labels[index]
            kept.time = min(filter(None, (kept.time, label.time)), default=None)
            kept.subject = kept.subject or label.subject
            if len(reading.labels) == 1 and reading.file.modified and not is_version(label.name):
                self.modified.setdefault(index, reading.file.modified)
        backwards = self.options.order == "newest-first"
        self.follows |= {(b, a) for a, b in reading.follows} if backwards else reading.follows

    def _date_by_files(self) -> None:
        """The last resort. Copying jumbles the times, so numbered files keep their numbers' order."""
        in_rows = {index for pair in self.follows for index in pair}
        dated = {i: t for i, t in self.modified.items() if self.labels[i].time is None and i not in in_rows}
        labels = [self.labels[index] for index in dated]
        starts = {self.files[label.file].lower().partition(label.name[:7])[0] for label in labels}
        numbered = len(starts) == len(labels) and len({re.sub(r"\d+", "", each) for each in starts}) == 1
        for label, time in zip(labels, sorted(dated.values()) if numbered else dated.values(), strict=True):
            label.time = time


def _stand_in(result: Result, reading: Reading) -> str:
    """For a result that names no commit: its time, else a name that neither moving nor appending changes."""
    if result.time:
        return f"{result.time.astimezone(UTC):%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00")
    if not reading.fingerprint:
        said = sorted(f"{metric.name} {value:.4g}" for metric, value in result.values)
        reading.fingerprint = hashlib.sha256(repr(said).encode()).hexdigest()[:7]
    reading.unnamed[result.case] += 1
    return f"file {reading.fingerprint} #{reading.unnamed[result.case]}"
