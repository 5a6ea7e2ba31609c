"""The rows of `llama-bench` in its four output formats, with the field names of its JSON."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from core.errors import InputError
from core.numerals import read_numeral
from core.tables import Table, is_total
from runners.readers.saved import Saved

TEST_FIELDS = ("n_prompt", "n_gen", "n_depth")
MARKDOWN_FIELDS = {
    "model": "model_type",
    "backend": "backends",
    "ngl": "n_gpu_layers",
    "threads": "n_threads",
    "fa": "flash_attn",
    "sm": "split_mode",
    "nkvo": "no_kv_offload",
    "mmap": "use_mmap",
    "embd": "embeddings",
    "dev": "devices",
    "ts": "tensor_split",
    "ot": "tensor_buft_overrides",
    "nopo": "no_op_offload",
}
_TEST = re.compile(r"(?:pp ?(\d+))?\+?(?:tg ?(\d+))?(?: ?@ ?d(\d+))?")
_BUILD = re.compile(r"^build: (\w+) \((\d+)\)", re.MULTILINE)


@dataclass(frozen=True)
class BenchRow:
    prompt: int
    generated: int
    depth: int
    tokens_per_s: float
    fields: dict[str, str]


def rows(saved: Saved) -> list[BenchRow]:
    return list(_markdown_rows(saved)) or list(_csv_rows(saved)) or list(_json_rows(saved))


def _json_rows(saved: Saved) -> Iterator[BenchRow]:
    for row in saved.objects:
        if "avg_ts" in row:
            fields = {key: str(int(each) if isinstance(each, bool) else each) for key, each in row.items()}
            test = int(row["n_prompt"]), int(row["n_gen"]), int(row.get("n_depth") or 0)
            yield BenchRow(*test, float("nan" if row["avg_ts"] is None else row["avg_ts"]), fields)


def _csv_rows(saved: Saved) -> Iterator[BenchRow]:
    for table in _tables(saved, re.compile(r"^(?!\s*[\[{])(?=.*\bn[_ ]gen\b).*\bavg[_ ]ts\b", re.IGNORECASE)):
        for row in table:
            fields = dict(zip(table.keys, row.cells, strict=True))
            # A log line has no cell under the test's sizes.
            if any(fields.get(key) for key in TEST_FIELDS) and not is_total(row.cells[0]):
                prompt, generated, depth = (_whole(fields.get(key, "0")) for key in TEST_FIELDS)
                yield BenchRow(
                    prompt, generated, depth, table.number(row, table.keys.index("avg_ts")), fields
                )


def _whole(cell: str) -> int:
    """A count of tokens has no decimals, so `4,096` is not ambiguous."""
    return int(re.sub(r"[.,]0$|[.,\s](?=\d{3})", "", cell))


def _markdown_rows(saved: Saved) -> Iterator[BenchRow]:
    for table in _tables(saved, re.compile(r"\|\s*test\s*\|\s*t/s\s*\|", re.IGNORECASE), only="|"):
        for row in table:
            fields = {
                MARKDOWN_FIELDS.get(k, k): cell for k, cell in zip(table.keys, row.cells, strict=True) if k
            }
            test = _TEST.fullmatch(fields.pop("test").lower())
            speed = read_numeral(re.split(r"[^\d.,]", fields.pop("t/s"))[0] or "text")
            if not test or not any(test.groups()) or not speed:
                raise InputError(
                    f"{saved.name}, line {row.line}: this row has no test, such as pp512, with a speed. "
                    "Check that llama-bench ran to its end."
                )
            if build := _BUILD.search("".join(saved.lines[row.line :])):
                fields |= {"build_commit": build[1], "build_number": build[2]}
            prompt, generated, depth = (int(size or 0) for size in test.groups())
            yield BenchRow(prompt, generated, depth, speed.point or speed.comma or 0, fields)


def _tables(saved: Saved, header: re.Pattern[str], only: str = "") -> Iterator[Table]:
    """A table for each header, since columns vary. Other lines go blank, which keeps the line numbers."""
    starts = [number for number, line in enumerate(saved.lines) if header.search(line)]
    for start, end in zip(starts, [*starts[1:], None], strict=False):
        lines = [line if line.lstrip().startswith(only) else "\n" for line in saved.lines[start:end]]
        yield Table(lines, saved.name, known=("test", "avg_ts"), first_line=start + 1)
