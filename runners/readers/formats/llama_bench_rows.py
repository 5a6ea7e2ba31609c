"""The rows of `llama-bench` in its four output formats, with the field names of its JSON."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from core.errors import InputError
from core.grids import Row
from core.numerals import read_numeral
from core.tables import Table, is_total
from runners.readers.readings import number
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
_MARKDOWN = re.compile(r"^\s*\|.*\btest\s*\|\s*t/s\s*\|", re.IGNORECASE | re.MULTILINE)
_CSV = re.compile(r"^(?!\s*[\[{])(?=.*\bn[_ ]gen\b).*\bavg[_ ]ts\b", re.IGNORECASE | re.MULTILINE)
_JSON = re.compile(r'[{,]\s*"avg_ts"\s*:')


@dataclass(frozen=True)
class BenchRow:
    line: int
    prompt: int
    generated: int
    depth: int
    tokens_per_s: float
    fields: dict[str, str]

    @property
    def test(self) -> str:
        parts = [f"{kind}{size}" for kind, size in (("pp", self.prompt), ("tg", self.generated)) if size]
        return "+".join(parts) + (f"@d{self.depth}" if self.depth else "")


def recognises(saved: Saved) -> bool:
    if "avg_ts" in saved.lowered or "avg ts" in saved.lowered:
        return bool(_JSON.search(saved.sample) or _CSV.search(saved.sample) or _MARKDOWN.search(saved.sample))
    return "t/s" in saved.lowered and bool(_MARKDOWN.search(saved.sample))


def rows(saved: Saved) -> list[BenchRow]:
    """`-oe` prints a second format among the logs, so the most exact one counts."""
    if _JSON.search(saved.sample):
        return list(_json_rows(saved))
    return list(_csv_rows(saved)) or list(_markdown_rows(saved))


def _json_rows(saved: Saved) -> Iterator[BenchRow]:
    for line, row in saved.documents():
        if "avg_ts" in row:
            plain = {key: int(each) if isinstance(each, bool) else each for key, each in row.items()}
            fields = {key: str(each) for key, each in plain.items() if each is not None}
            try:
                speed = number(row["avg_ts"], "avg_ts")
            except (ValueError, OverflowError):
                raise _incomplete(saved, line) from None
            yield BenchRow(line, *_sizes(fields, saved, line), speed, fields)


def _csv_rows(saved: Saved) -> Iterator[BenchRow]:
    for table, _ in saved.tables(_CSV):
        for row in table:
            fields = dict(zip(table.keys, map(_ungrouped, row.cells), strict=True))
            # A log line has no cell under the test's sizes.
            if any(fields.get(key) for key in TEST_FIELDS) and not is_total(row.cells[0]):
                speed = table.number(row, table.keys.index("avg_ts"))
                yield BenchRow(row.line, *_sizes(fields, saved, row.line), speed, fields)


def _ungrouped(cell: str) -> str:
    """No setting has three decimals, so `4,096` is not ambiguous."""
    return re.sub(r"\D", "", cell) if re.fullmatch(r"\d{1,3}([.,\s]\d{3})+", cell) else cell


def _sizes(fields: dict[str, str], saved: Saved, line: int) -> tuple[int, int, int]:
    cells = [fields.get("n_prompt", ""), fields.get("n_gen", ""), fields.get("n_depth", "0")]
    try:
        prompt, generated, depth = (int(float(cell)) for cell in cells)
    except (ValueError, OverflowError):
        raise _incomplete(saved, line) from None
    return prompt, generated, depth


def _markdown_rows(saved: Saved) -> Iterator[BenchRow]:
    for table, text in saved.tables(_MARKDOWN, only="|"):
        build = _BUILD.search(text)
        built = {"build_commit": build[1], "build_number": build[2]} if build else {}
        yield from (_markdown_row(table, row, built, saved) for row in table)


def _markdown_row(table: Table, row: Row, built: dict[str, str], saved: Saved) -> BenchRow:
    fields = {MARKDOWN_FIELDS.get(k, k): cell for k, cell in zip(table.keys, row.cells, strict=True) if k}
    test = _TEST.fullmatch(fields.pop("test").lower())
    speed = read_numeral(re.split(r"[^\d.,]", fields.pop("t/s"))[0] or "text")
    if not test or not any(test.groups()) or not speed:
        raise _incomplete(saved, row.line)
    prompt, generated, depth = (int(size or 0) for size in test.groups())
    return BenchRow(row.line, prompt, generated, depth, speed.point or speed.comma or 0, fields | built)


def _incomplete(saved: Saved, line: int) -> InputError:
    return InputError(
        f"{saved.name}, line {line}: this row has no test, such as pp512, with a speed. "
        "Check that llama-bench ran to its end."
    )
