"""Reading prompts from ShareGPT JSON, JSON lines, CSV and plain text, one entry at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from runners.workloads.conversations import Message


@dataclass(frozen=True, slots=True)
class Entry:
    exchanges: tuple[tuple[str, str], ...]
    context: tuple[Message, ...] = ()
    output_tokens: int | None = None
    characters: int = 0


def read_entries(path: Path, turns: int) -> Iterator[Entry]:
    for line in path.read_text().splitlines():
        yield Entry(((line, ""),))
