"""An experiment's folder: each launch as it ends, logs included, and at last the reports."""

import hashlib
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from pydantic import ValidationError

from core.errors import InputError
from core.experiments.definition import Definition
from core.jobs import Launch
from runners.host import locks
from runners.journal import first_line

LAUNCHES = "launches.jsonl"
CHECKPOINT = "checkpoint.json"
LEFT_TO_THE_REPORT = {"title", "hourly_price", "smallest_change"}


class Journal:
    def __init__(self, folder: Path, definition: Definition) -> None:
        self.folder, self._definition = folder, definition
        self.launches = list(_read(folder / LAUNCHES))
        ended = {launch.started_at for launch in self.launches}
        self._cut_short = [each for each in _read(folder / CHECKPOINT) if each.started_at not in ended]
        self.launches += self._cut_short

    @classmethod
    def new(cls, home: Path, definition: Definition) -> "Journal":
        """Nothing is written until it is `held`."""
        name = f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{_digest(definition)}"
        return cls(home / "experiments" / name, definition)

    @classmethod
    def latest(cls, home: Path, definition: Definition) -> "Journal | None":
        """Of this very definition on this machine. Any other would pair unlike launches."""
        found = sorted(home.glob(f"experiments/*-{_digest(definition)}/*.json*"))
        return cls(found[-1].parent, definition) if found else None

    @contextmanager
    def held(self) -> Iterator[None]:
        self.folder.mkdir(parents=True, exist_ok=True)
        with locks.attempt(self.folder / ".lock") as free:
            if not free:
                raise InputError(f"This experiment is already running, in {self.folder}. Let it finish.")
            while self._cut_short:
                self._append(self._cut_short.pop())
            yield

    def checkpoint(self, launch: Launch) -> None:
        """The finished runs of the launch in hand. If it never ends, they stand as a launch of their own."""
        draft = self.folder / ".draft"
        draft.write_text(launch.model_dump_json(), encoding="utf-8")
        draft.replace(self.folder / CHECKPOINT)

    def add(self, launch: Launch) -> None:
        self._append(launch)
        self.launches.append(launch)

    def _append(self, launch: Launch) -> None:
        with (self.folder / LAUNCHES).open("a+b") as file:
            if not file.tell():
                file.write(first_line(self._definition.arms).encode())
            elif os.pread(file.fileno(), 1, file.tell() - 1) != b"\n":
                file.write(b"\n")  # A kill left half a line, which must not swallow this one.
            file.write(launch.model_dump_json().encode() + b"\n")
        (self.folder / CHECKPOINT).unlink(missing_ok=True)


def _digest(definition: Definition) -> str:
    measured = definition.model_dump_json(exclude=LEFT_TO_THE_REPORT, exclude_defaults=True)
    return hashlib.sha256(f"{socket.gethostname()} {measured}".encode()).hexdigest()[:10]


def _read(path: Path) -> Iterator[Launch]:
    """Passes over the first line, and over any that a kill tore."""
    for line in path.read_bytes().splitlines() if path.is_file() else []:
        try:
            yield Launch.model_validate_json(line)
        except ValidationError:
            continue
