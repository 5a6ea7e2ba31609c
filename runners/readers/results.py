"""From a result file to runs. To add a format, write a module with `read`, and name it in `FORMATS`."""

from collections.abc import Callable
from pathlib import Path

from core.errors import InputError
from core.results import Run
from runners.readers import k6, llama_bench, paceline_json
from runners.readers.saved import Saved

FORMATS: dict[str, Callable[[Saved], list[Run]]] = {
    "Paceline": paceline_json.read,
    "llama-bench": llama_bench.read,
    "k6": k6.read,
}
"""Each gives no runs for a file that is not in its format."""


def read_results(path: Path) -> list[Run]:
    """At least one run, in base units. `Run.case` is the file's own name for it, such as `pp512`."""
    saved = Saved(path)
    for name, read in FORMATS.items():
        with saved.read_as(name):
            if runs := read(saved):
                return runs
    raise InputError(f"{path} holds no results in a format that Paceline reads: {', '.join(FORMATS)}.")
