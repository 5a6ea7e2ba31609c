"""Reading ShareGPT JSON, JSON lines, CSV and plain text, one entry at a time."""

import gzip
import re
import zlib
from collections.abc import Generator, Iterator
from itertools import chain
from pathlib import Path

from core import text
from core.errors import InputError
from core.table_layout import NO_DELIMITER, column_key
from core.tables import Table, is_total_row
from runners.workloads.entries import (
    DIALOGUE_KEYS,
    LENGTH_KEYS,
    PROMPT_KEYS,
    REPLY_KEYS,
    SYSTEM_KEYS,
    Entry,
    to_entry,
)
from runners.workloads.json_stream import json_values

READ_BYTES = 1 << 18
JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*(\{\s*["}]|\[\s*[{"]|"|\]\s*$))')
TABLE_START = re.compile(rf'\s*(sep=|(.*[,;\t])?"?({"|".join(PROMPT_KEYS)})"?([,;\t][\w",;\t]*)?$)', re.I)
WRAPPERS = ("data", "prompts", "rows", "items", "examples")

Records = Iterator[tuple[int, object]]


def read_entries(path: Path, turns: int) -> Generator[Entry, None, None]:
    """The file's name says what it holds; failing that, its first lines do."""
    try:
        with path.open("rb") as raw:
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            for line, record in _records(path, text.pieces(iter(lambda: file.read(READ_BYTES), b""))):
                try:
                    entry = to_entry(record, turns)
                except ValueError as error:
                    raise InputError(f"{path}, line {line}: {error}.") from None
                if entry:
                    yield entry
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(
            f"Cannot read the data set {path}: {getattr(error, 'strerror', None) or error}."
        ) from None


def _records(path: Path, pieces: Iterator[str]) -> Records:
    head = next(pieces, "")
    pieces = chain([head], pieces)
    if "\0" in head[:4096]:
        raise InputError(f"{path} is not text. Save it as JSON, JSON lines, CSV or plain text.")
    if head.startswith("version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the data set. Run `git lfs pull`.")
    if re.match(r"\s*<(!doctype html|html)", head, re.IGNORECASE):
        raise InputError(f"{path} is a web page, not a data set. Download the raw file.")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".json", ".jsonl", ".ndjson") or (
        suffix not in (".csv", ".tsv") and JSON_START.match(head)
    ):
        return _unwrapped(json_values(pieces, str(path)))
    lines = text.split_lines(pieces)
    if suffix in (".csv", ".tsv") or TABLE_START.match(head[:200].partition("\n")[0]):
        return _rows(lines, str(path))
    return ((number, line.strip()) for number, line in enumerate(lines, 1))


def _unwrapped(records: Records) -> Records:
    """Some files keep their list inside one object."""
    for line, record in records:
        inner = None
        if isinstance(record, dict) and not any(key in record for key in DIALOGUE_KEYS):
            inner = next((record[key] for key in WRAPPERS if isinstance(record.get(key), list)), None)
        yield from ((line, each) for each in ([record] if inner is None else inner))


def _rows(lines: Iterator[str], source: str) -> Records:
    head = [next(lines, "")]
    if column_key(head[0].strip().strip('"')) in PROMPT_KEYS:  # One column, so its commas are prose.
        head.insert(0, f"sep={NO_DELIMITER}\n")
    known = (*PROMPT_KEYS, *REPLY_KEYS, *LENGTH_KEYS, *SYSTEM_KEYS)
    table = Table(chain(head, lines), source, known, first_line=2 - len(head))
    if not any(key in PROMPT_KEYS for key in table.keys):
        found = ", ".join(repr(heading[:30]) for heading in table.headings[:6] if heading) or "no header"
        raise InputError(
            f'{source} has no column named "prompt" (found {found}). Name the prompts\' column so.'
        )
    for row in table:
        if not is_total_row(row.cells):
            yield row.line, dict(zip(table.keys, row.cells, strict=True))
