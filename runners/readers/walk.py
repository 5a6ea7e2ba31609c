"""Every file under some paths, in folders and in archives, in the natural order of their names."""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import IO

from core.errors import InputError
from core.text import storable
from runners.readers.archives import FAULTS, Allowance, Exceeded, Member, copied, members_of

STANDARD_INPUT = Path("-")
NO_RESULTS_IN = {".git", ".hg", ".venv", "node_modules", "__pycache__", "__MACOSX"}
JOURNALS = {"journal", "experiments"}
"""The folders of `PACELINE_HOME` that hold results. The others hold builds, a database and tokens."""


@dataclass(frozen=True)
class Entry:
    name: str
    file: IO[bytes]
    """It can seek, and is open until the next entry is asked for."""
    found: bool = False
    """Whether it turned up in a folder or an archive, where it need not be a result at all."""
    siblings: Collection[str] = ()
    modified: datetime | None = None


@dataclass(frozen=True)
class Unreadable:
    name: str
    error: InputError


def walk(paths: Sequence[Path], home: Path | None = None) -> Iterator[Entry | Unreadable]:
    """A file that is reached twice, as through a link named `latest`, comes once."""
    for path in paths:
        if path != STANDARD_INPUT and not os.path.exists(path):  # noqa: PTH110 (It never raises.)
            raise InputError(f"Cannot read {path}: there is no such file or folder.")
    seen: set[Path] = set()
    for path in paths:
        for each in _folder(path, home) if path.is_dir() else [(path, ())]:
            if isinstance(each, Unreadable):
                yield each
            elif (real := each[0].resolve()) not in seen:
                seen.add(real)
                yield from _file(*each)


def _folder(folder: Path, home: Path | None) -> Iterator[tuple[Path, Collection[str]] | Unreadable]:
    try:
        paths = sorted(folder.iterdir(), key=lambda path: (path.is_symlink(), _natural(path.name)))
        is_home = folder.resolve() == home
        names = {path.name for path in paths}
        for path in paths:
            if _is_clutter(path.name) or (is_home and path.name not in JOURNALS):
                continue
            if path.is_file():
                yield path, names
            elif path.is_dir() and not path.is_symlink():
                yield from _folder(path, home)
    except OSError as error:
        yield _unreadable(storable(str(folder)), error)


def _file(path: Path, siblings: Collection[str]) -> Iterator[Entry | Unreadable]:
    name = "standard input" if path == STANDARD_INPUT else storable(str(path))
    try:
        with ExitStack() as stack:
            file = sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(path.open("rb"))
            modified = datetime.fromtimestamp(os.fstat(file.fileno()).st_mtime, UTC)
            file = file if file.seekable() else stack.enter_context(copied(file))
            allowance = Allowance(name, file.seek(0, os.SEEK_END))
            file.seek(0)
            yield from _opened(Entry(name, file, bool(siblings), siblings, modified), allowance, 1)
    except Exceeded as error:
        yield Unreadable(name, error)
    except FAULTS as error:
        yield _unreadable(name, error)


def _opened(entry: Entry, allowance: Allowance, depth: int) -> Iterator[Entry | Unreadable]:
    members = members_of(entry.file)
    if members is None:
        yield entry
        return
    allowance.enter(len(members), depth)
    folders = defaultdict(set)
    for path in (PurePosixPath(member.path) for member in members):
        folders[path.parent].add(path.name)
    for member in sorted(members, key=lambda member: _natural(member.path)):
        path = PurePosixPath(member.path)
        if not member.path:
            yield from _member(entry, member, allowance, depth)
        elif not any(map(_is_clutter, path.parts)):
            name = f"{entry.name}/{storable(str(path))}"
            inner = Entry(name, entry.file, True, folders[path.parent], member.modified)
            yield from _member(inner, member, allowance, depth)


def _member(entry: Entry, member: Member, allowance: Allowance, depth: int) -> Iterator[Entry | Unreadable]:
    try:
        source = member.open()
        assert source is not None
        with source, copied(source, allowance) as file:
            yield from _opened(replace(entry, file=file), allowance, depth + 1)
    except FAULTS as error:
        yield _unreadable(entry.name, error)


def _unreadable(name: str, error: Exception) -> Unreadable:
    cause = getattr(error, "strerror", None) or f"it is damaged or locked ({error}). Copy or pack it again"
    return Unreadable(name, InputError(f"Cannot read {name}: {cause}."))


def _is_clutter(name: str) -> bool:
    return name in NO_RESULTS_IN or name.startswith("._")


def _natural(name: str) -> list[str]:
    """`run-9` comes before `run-10`."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold()), name]
