"""From a history file to its series."""

import math
import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from core.errors import InputError
from core.histories import History, Point
from core.numerals import Decimal
from runners.readers import action_benchmark, history_table
from runners.readers.saved import Saved
from runners.readers.units import base_unit


def read_histories(path: Path, decimal: Decimal | None = None) -> list[History]:
    """At least one series, in the order of the file. A stated unit is converted to its base unit."""
    saved = Saved(path)
    with saved.read_as("github-action-benchmark"):
        histories = _gather(action_benchmark.read(saved))
    if not histories and not saved.objects:
        histories = _gather(history_table.read(saved, decimal))
    if not any(history.measured for history in histories):
        raise InputError(
            f"{path} holds no history. Give a CSV file with the columns series,commit,value, "
            "a column of numbers, or the data.js of github-action-benchmark."
        )
    return histories


def _gather(points: Iterable[Point]) -> list[History]:
    """Milliseconds and seconds share a series. Units that do not convert split it."""
    series: dict[str, dict[str, History]] = {}
    latest: dict[str, str] = {}
    for point in points:
        name = " ".join(unicodedata.normalize("NFC", point.series).split())
        factor, unit = base_unit(point.unit)
        is_gap = not math.isfinite(point.value)
        unit = latest[name] = latest.get(name, unit) if is_gap else unit
        history = series.setdefault(name, {}).setdefault(unit, History(name, unit))
        history.commits.append(point.commit)
        history.values.append(math.nan if is_gap else point.value * factor)
    return [
        replace(history, name=f"{name} ({unit})") if len(by_unit) > 1 and unit else history
        for name, by_unit in series.items()
        for unit, history in by_unit.items()
    ]
