"""A file as the readers see it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from core.errors import InputError
from core.json_documents import json_documents
from core.text import decode

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class Saved:
    def __init__(self, path: Path) -> None:
        self.name = str(path)
        try:
            self.text = _COLOUR.sub("", decode(path.read_bytes()))
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Give the path of one file.") from error
        if not self.text.strip():
            raise InputError(f"{path} is empty.")

    @cached_property
    def lines(self) -> list[str]:
        return [line + "\n" for line in self.text.split("\n")]

    @cached_property
    def objects(self) -> list[dict[str, Any]]:
        """Its JSON objects, whether they stand alone or in an array."""
        groups = (each if isinstance(each, list) else [each] for each in json_documents(self.text, self.name))
        return [item for group in groups for item in group if isinstance(item, dict)]

    @contextmanager
    def read_as(self, format_name: str) -> Iterator[None]:
        """A reader trusts a format once it has recognised it. This words the faults of an edited file."""
        try:
            yield
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            problem = f"{error} is missing" if isinstance(error, KeyError) else str(error)
            raise InputError(
                f"{self.name} looks like {format_name} output, but cannot be read: {problem}. "
                "Use the file as the tool wrote it."
            ) from error
