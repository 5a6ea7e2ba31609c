"""What vLLM's serving benchmark shares with SGLang's, which began as a copy of it."""

import math
from collections.abc import Collection
from typing import Any

from core.dates import read_time
from core.imports import Result
from core.json_documents import Document
from core.metrics import METRICS
from runners.readers.readings import (
    Reading,
    commit_in,
    facts,
    is_numeric,
    number,
    outcome,
    reading,
    result_of,
)
from runners.readers.vocabulary import COMMITS, PARAMETERS, RELEASES, is_sha

COUNTS = ("completed", "failed", "total_input_tokens", "total_output_tokens", "total_input", "total_output")


def served(case: str, document: Document, settings: Collection[str], **fields: Any) -> Result:
    """Every number that is no setting or count is a metric. Lists, which hold prompts' replies, are left."""
    unmeasured = {*settings, *COUNTS, *PARAMETERS, *COMMITS, *RELEASES, "date"}
    readings = {key: reading(key, each) for key, each in document.items() if key not in unmeasured}
    measured = {k: r for k, r in readings.items() if is_numeric(r[1]) or r[0] in METRICS or k.endswith("_ms")}
    completed, failed = number(document.get("completed"), "completed"), document.get("failed")
    if failed is None:
        failed = number(document.get("num_prompts"), "num_prompts") - completed
    totals = {f"{side}_tokens": document.get(f"total_{side}_tokens") for side in ("input", "output")}
    rates, outcomes = outcome(completed, failed, **totals)
    lengths: list[Reading] = [
        (f"{side}_tokens_mean", length, "tokens")
        for side in ("input", "output")
        if (length := mean_length(document, side))
    ]
    details = facts({k: v for k, v in document.items() if k not in (*measured, *COUNTS, *COMMITS, "date")})
    return result_of(
        case,
        [*measured.values(), *rates, *lengths],
        commit=commit_in(document),
        time=read_time(document.get("date")),
        details=details | fields.pop("details", {}),
        **outcomes,
        **fields,
    )


def mean_length(document: Document, side: str) -> float | None:
    key = f"total_{side}_tokens"
    total, completed = number(document.get(key), key), number(document.get("completed"), "completed")
    return total / completed if completed > 0 and math.isfinite(total) and total > 0 else None


def rate_of(document: Document) -> object:
    """None where every request was sent at once, which is written as `Infinity` or as "inf"."""
    rate = document.get("request_rate")
    return None if str(rate).lower() in ("inf", "infinity", "nan") else rate


def label_in(document: Document, key: str) -> str:
    """A label that is a sha names the commit, not the workload."""
    label = str(document.get(key) or "")
    return "" if is_sha(label) else label
