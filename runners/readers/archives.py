"""What is inside zip, tar and compressed files. Members go to nameless temporary files, within limits."""

import bz2
import gzip
import lzma
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import islice
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from core.dates import read_time
from core.errors import InputError

ALWAYS_ALLOWED_BYTES = 1_000_000_000
LARGEST_EXPANSION = 200
MOST_MEMBERS = 500_000
DEEPEST = 4
IN_MEMORY_BYTES = 4_000_000
COMPRESSIONS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh91AY": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
}
FAULTS = (
    *(OSError, EOFError, ValueError, RuntimeError),
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
)


@dataclass(frozen=True)
class Member:
    path: str
    """Empty for the content of a compressed file."""
    open: Callable[[], IO[bytes] | None]
    modified: datetime | None = None


class Exceeded(InputError):
    """It ends the reading of the outermost archive."""


class Allowance:
    """What one archive may expand to, with all that are nested in it."""

    def __init__(self, name: str, size: int) -> None:
        self._name = name
        self._bytes = self._most_bytes = max(ALWAYS_ALLOWED_BYTES, size * LARGEST_EXPANSION)
        self._members = MOST_MEMBERS

    def enter(self, members: int, depth: int) -> None:
        self._members -= members
        if self._members < 0:
            raise self._exceeded(f"holds over {MOST_MEMBERS:,} files")
        if depth > DEEPEST:
            raise self._exceeded(f"is packed more than {DEEPEST} levels deep")

    def spend(self, size: int) -> None:
        self._bytes -= size
        if self._bytes < 0:
            raise self._exceeded(f"expands to over {self._most_bytes / 1e6:,.0f} MB")

    def _exceeded(self, problem: str) -> Exceeded:
        return Exceeded(f"{self._name} {problem}. If you trust it, unpack it and give the folder.")


def members_of(file: IO[bytes]) -> list[Member] | None:
    """None for a file that is no archive. Links and devices are left out."""
    start = file.read(262)
    file.seek(0)
    if start.startswith((b"PK\3\4", b"PK\5\6")):
        return _zip_members(zipfile.ZipFile(file))
    if start[257:] == b"ustar":
        return _tar_members(file)
    # bzip2 puts its level in the fourth byte.
    start = b"BZh9" + start[4:] if start.startswith(b"BZh") else start
    decompress = next((each for mark, each in COMPRESSIONS.items() if start.startswith(mark)), None)
    return [Member("", partial(decompress, file))] if decompress else None


@contextmanager
def copied(source: IO[bytes], allowance: Allowance | None = None) -> Iterator[IO[bytes]]:
    """A copy that can be read more than once."""
    with SpooledTemporaryFile(IN_MEMORY_BYTES) as copy:
        while chunk := source.read(1 << 20):
            if allowance:
                allowance.spend(len(chunk))
            copy.write(chunk)
        copy.seek(0)
        yield copy


def _zip_members(archive: zipfile.ZipFile) -> list[Member] | None:
    if "[Content_Types].xml" in (names := archive.namelist()) or "META-INF/manifest.xml" in names:
        return None  # A spreadsheet.
    return [
        Member(
            each.filename,
            partial(archive.open, each),
            read_time("{}{:02}{:02}{:02}{:02}{:02}".format(*each.date_time)),
        )
        for each in archive.infolist()
        if not each.is_dir() and not stat.S_ISLNK(each.external_attr >> 16)
    ]


def _tar_members(file: IO[bytes]) -> list[Member]:
    archive = tarfile.TarFile(fileobj=file)
    listed = list(islice(archive, MOST_MEMBERS + 1))
    # The module takes a tar that was cut between two members for a whole one.
    file.seek(archive.offset)
    if len(listed) <= MOST_MEMBERS and file.read(512) != bytes(512):
        raise tarfile.ReadError("it is cut short")
    return [
        Member(each.name, partial(archive.extractfile, each), read_time(each.mtime))
        for each in listed
        if each.isfile()
    ]
