"""From result files to series, oldest point first."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from core.errors import InputError
from core.histories import History, runs_backwards
from core.imports import Options, Result, ResultFile
from core.metrics import BARE_NAMES, Metric
from runners.readers.results import read_paths
from runners.readers.vocabulary import is_sha

Key = tuple[str, str]
"""A case, with its branch and testbed, and a metric."""


def read_histories(paths: Sequence[Path], options: Options) -> list[History]:
    """At least one series. A value with no unit stays as it is written, since only its changes matter."""
    is_one_file = len(paths) == 1 and not paths[0].is_dir()
    options = replace(options, case="" if is_one_file else None, unit={"": "", **options.unit})
    files = [
        _oldest_first(file, options) for file in read_paths(paths, options) if isinstance(file, ResultFile)
    ]
    histories = _gather(_in_order(files, options), paths[0].stem)
    if not any(history.measured for history in histories):
        raise InputError(
            f"{', '.join(map(str, paths))} holds no history. Give a CSV file with the columns "
            "series,commit,value, a column of numbers, or a folder of result files."
        )
    return histories


def _oldest_first(file: ResultFile, options: Options) -> list[Result]:
    results = list(file.results)
    if not options.order and runs_backwards([result.time.timestamp() for result in results if result.time]):
        raise InputError(
            f"{file.name}: the dates run from newest to oldest. Pass --order newest-first to read it from "
            "the bottom up, or --order oldest-first to keep the order of its rows."
        )
    return results[::-1] if options.order == "newest-first" else results


def _in_order(files: list[list[Result]], options: Options) -> Iterator[Result]:
    """Files go by their dates, or else by their names. Within a file, dates reorder nothing."""
    if all(results[0].time for results in files):
        files.sort(key=lambda results: results[0].time.timestamp() if results[0].time else 0)
    elif options.order == "newest-first":
        files.reverse()
    elif not options.order and len({r[0].commit for r in files if is_sha(r[0].commit or "")}) > 1:
        raise InputError(
            "These files name commits, but not all have a date, so nothing orders them. Pass --order "
            "oldest-first if their names are in order, or use `paceline import`, which asks git."
        )
    return (result for results in files for result in results)


def _gather(results: Iterable[Result], file_name: str) -> list[History]:
    """Milliseconds and seconds share a series. Units that do not convert split it."""
    series: dict[Key, dict[str, History]] = {}
    latest: dict[Key, History] = {}
    for result in results:
        place = " / ".join(filter(None, (result.branch, result.testbed, result.case)))
        commit = result.commit or (f"{result.time:%Y-%m-%d %H:%M}" if result.time else "")
        gaps = [(metric, math.nan) for metric in result.gaps]
        for metric, value in [] if result.reason else [*result.values, *gaps]:
            key = place, _label(metric)
            if key not in latest or (math.isfinite(value) and latest[key].unit != metric.unit):
                by_unit = series.setdefault(key, {})
                early = by_unit.pop("") if "" in by_unit and not by_unit[""].measured else History("")
                latest[key] = by_unit.setdefault(metric.unit, replace(early, unit=metric.unit))
            history = latest[key]
            history.commits.append(commit.removesuffix(" 00:00"))
            history.values.append(value)
            history.better = metric.better if math.isfinite(value) else history.better
    has_several_metrics = len({label for _, label in series}) > 1
    for (place, label), by_unit in series.items():
        name = (
            " / ".join(filter(None, (place, label if has_several_metrics or not place else ""))) or file_name
        )
        for unit, history in by_unit.items():
            history.name = f"{name} ({unit})" if len(by_unit) > 1 and unit else name
    return [history for by_unit in series.values() for history in by_unit.values()]


def _label(metric: Metric) -> str:
    return "" if metric.name in BARE_NAMES else metric.label
