"""The `data.js` that github-action-benchmark keeps: suites of commits, oldest first, with their benches."""

import math
import re

from core.histories import History
from core.json_documents import json_documents
from runners.readers.saved import Saved
from runners.readers.units import base_unit

_ASSIGNMENT = re.compile(r"^\s*?window\.BENCHMARK_DATA[ \t]*=", re.MULTILINE)


def read(saved: Saved) -> list[History]:
    documents = json_documents(_ASSIGNMENT.sub("", saved.text, count=1), saved.name)
    suites = next((each["entries"] for each in documents if "entries" in each), {})
    histories: dict[tuple[str, str], History] = {}
    for suite, entries in suites.items():
        for entry in entries:
            for bench in entry["benches"]:
                name = f"{suite} / {bench['name']}" if len(suites) > 1 else str(bench["name"])
                factor, unit = base_unit(bench.get("unit") or "")
                history = histories.setdefault((name, unit), History(name, unit))
                value = math.nan if bench["value"] is None else float(bench["value"]) * factor
                history.add(str(entry["commit"]["id"]), value if math.isfinite(value) else math.nan)
    return list(histories.values())
