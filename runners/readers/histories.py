"""From a history file to its series."""

from collections import Counter
from pathlib import Path

from core.errors import InputError
from core.histories import History
from core.numerals import Decimal
from runners.readers import action_benchmark, history_table
from runners.readers.saved import Saved


def read_histories(path: Path, decimal: Decimal | None = None) -> list[History]:
    """At least one series, in the order of the file. A stated unit is converted to its base unit."""
    saved = Saved(path)
    with saved.read_as("github-action-benchmark"):
        histories = action_benchmark.read(saved)
    if not histories and not saved.objects:
        histories = history_table.read(saved, decimal)
    if not any(history.measured for history in histories):
        raise InputError(
            f"{path} holds no history. Give a CSV file with the columns series,commit,value, "
            "a column of numbers, or the data.js of github-action-benchmark."
        )
    uses = Counter(history.name for history in histories)
    for history in histories:
        if uses[history.name] > 1 and history.unit:
            history.name += f" ({history.unit})"
    return histories
