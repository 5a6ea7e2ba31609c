"""The `data.js` that github-action-benchmark keeps: suites of commits, oldest first, with their benches."""

import math
import re
from collections.abc import Iterator
from typing import Any

from core.histories import Point
from core.json_documents import json_documents
from runners.readers.saved import Saved

_ASSIGNMENT = re.compile(r"^\s*?window\.BENCHMARK_DATA[ \t]*=", re.MULTILINE)


def read(saved: Saved) -> Iterator[Point]:
    documents = json_documents(_ASSIGNMENT.sub("", saved.text, count=1), saved.name)
    suites: dict[str, Any] = next((each["entries"] for each in documents if "entries" in each), {})
    for suite, entries in suites.items():
        for entry in entries:
            for bench in entry["benches"]:
                name = f"{suite} / {bench['name']}" if len(suites) > 1 else str(bench["name"])
                value = math.nan if bench["value"] is None else float(bench["value"])
                yield Point(name, str(entry["commit"]["id"]), value, str(bench.get("unit") or ""))
