"""The two kinds of format that a module in `formats/` can offer."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from core.imports import Result
from core.json_documents import Document
from runners.readers.saved import Saved


@dataclass(frozen=True)
class JsonFormat:
    """Each JSON object stands by itself, so such files can be appended to and joined."""

    name: str
    recognises: Callable[[Document], bool]
    read: Callable[[Document, Saved], Iterable[Result]]
    """It may trust the shape: a `KeyError`, `TypeError` or `ValueError` is worded for the user."""
    is_history: bool = False
    """Whether it holds many commits, which `--commit` must not overrule."""


@dataclass(frozen=True)
class FileFormat:
    """For text, or JSON that must be seen as a whole."""

    name: str
    recognises: Callable[[Saved], bool]
    read: Callable[[Saved], Iterable[Result]]
    is_history: bool = False
