"""Writes an export so that a failure leaves the earlier one whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO

from core.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Only its owner can read the file, as with the database that it comes from."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a file. Give the name of a file to write.")
    try:
        with NamedTemporaryFile(dir=path.parent, prefix=".paceline-export-", delete=False) as file:
            try:
                yield file
                file.flush()
                os.fsync(file.fileno())
                Path(file.name).replace(path)
            finally:
                Path(file.name).unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error
