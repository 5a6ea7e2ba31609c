"""Reads every file into a batch, and keeps account of what became of each."""

import json
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from core.errors import InputError
from core.imports import Result, ResultFile, Skipped
from paceline.home import home
from reports.wording import count
from runners.readers import read_paths
from tracker.archive.manifest import is_archive
from tracker.imports.gathering import Gathering

MOST_NAMED = 3


@dataclass
class Account:
    files: list[dict[str, str | int]] = field(default_factory=list)
    """The good ones, each with its name, format and number of values."""
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class Runs:
    """For a dry run: the results in the result format, kept on disk until their file has proved good."""

    def __init__(self, spool: IO[str]) -> None:
        self.spool, self.kept = spool, 0

    def noted(self, file: ResultFile) -> Iterator[Result]:
        self.spool.truncate(self.spool.seek(self.kept))
        for result in file.results:
            origin = {
                "commit": result.commit,
                "time": result.time and result.time.isoformat(),
                "file": file.name,
            }
            run = result.as_run().model_dump(mode="json") | origin
            self.spool.write(", " * bool(self.spool.tell()) + json.dumps(run))
            yield result
        self.kept = self.spool.tell()

    def write(self, out: IO[str], account: Account) -> None:
        self.spool.truncate(self.kept)
        self.spool.seek(0)
        out.write('{"format": 1, "runs": [')
        shutil.copyfileobj(self.spool, out)
        out.write(f"], {json.dumps(vars(account))[1:]}\n")


def gather(paths: Sequence[Path], gathering: Gathering, runs: Runs | None = None) -> Account:
    account = Account()
    for path in filter(is_archive, filter(Path.is_file, paths)):
        raise InputError(f"{path} comes from `paceline export`. Use `paceline restore {path}`.")
    skipped: dict[str, list[str]] = defaultdict(list)
    void, unnamed = [], []
    for file in read_paths(paths, gathering.options, home()):
        if isinstance(file, Skipped):
            skipped[file.reason].append(file.name)
            continue
        try:
            reading = gathering.add(replace(file, results=runs.noted(file)) if runs else file)
        except InputError as error:
            account.errors.append(str(error))
            continue
        account.files.append({"name": file.name, "format": file.format, "values": reading.values})
        account.warnings += [each if file.name in each else f"{file.name}: {each}" for each in file.warnings]
        void += [file.name] * bool(reading.void)
        unnamed += [file.name] * bool(reading.unnamed)
    notes = (
        (void, "Void runs were left out of {}."),
        (unnamed, "No commit or date was found for {}. Name one with --commit or --commit-pattern."),
    )
    account.warnings[:0] = [note.format(named(names)) for names, note in notes if names]
    account.warnings[:0] = [
        f"Skipped {named(names)}: {'each' if names[1:] else 'it'} {why}." for why, names in skipped.items()
    ]
    return account


def named(files: list[str]) -> str:
    rest = len(files) - MOST_NAMED
    return ", ".join(files[:MOST_NAMED]) + (f" and {count(rest, 'more file')}" if rest > 0 else "")
