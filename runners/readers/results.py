"""From paths to results, completed by what the path and the flags say."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, islice
from pathlib import Path

from core.errors import InputError
from core.imports import Options, Result, ResultFile, Skipped
from core.metrics import BARE_NAMES, METRICS, Better, Metric, bare
from core.results import Run
from core.text import tidy
from runners.readers.headings import read_heading
from runners.readers.origins import Origin, origin_of
from runners.readers.recognition import recognise
from runners.readers.saved import NoResults, Saved
from runners.readers.walk import Entry, Unreadable, walk

UNNAMED = "default"
FIRST_RESULTS = 1000


def read_paths(
    paths: Sequence[Path], options: Options, home: Path | None = None
) -> Iterator[ResultFile | Skipped]:
    """Of the folder `home`, only the journals are read."""
    here = f"{Path.cwd()}/"
    for entry in walk(paths, home):
        if isinstance(entry, Unreadable):
            yield ResultFile(entry.name, "", _failing(entry.error))
            continue
        own = replace(options, case=options.case or None) if entry.found else options
        saved = Saved(entry, own, origin_of(entry.name.removeprefix(here), options.commit_pattern))
        try:
            yield ResultFile(entry.name, *_read(saved), saved.warnings, entry.modified)
        except InputError as error:
            if entry.found and isinstance(error, NoResults):
                yield Skipped(entry.name, error.reason)
            else:
                yield ResultFile(entry.name, "", _failing(error))


def read_results(path: Path) -> list[Run]:
    """What a command wrote or printed: at least one run, under the file's own short name, such as `pp512`."""
    try:
        with path.open("rb") as file:
            _, results = _read(Saved(Entry(str(path), file, found=True), Options(case=""), Origin()))
            return [result.as_run() for result in _joined(results)]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def _read(saved: Saved) -> tuple[str, Iterator[Result]]:
    found, results = recognise(saved)
    first = list(islice(results, FIRST_RESULTS))
    if not first:
        raise NoResults(saved.name, f"is a {found.name} file with no results in it")
    results = _placed(chain(first, results), saved, found.is_history)
    if saved.options.better:
        results = _directed(results, saved.options)
    if saved.options.case:
        cases = {result.case for result in first}
        results = _renamed(results, saved.options.case, cases.pop() if len(cases) == 1 else "")
    return found.name, results


def _failing(error: InputError) -> Iterator[Result]:
    yield from ()
    raise error


def _placed(results: Iterator[Result], saved: Saved, is_history: bool) -> Iterator[Result]:
    given = saved.options.commit or (saved.origin.commit if saved.options.commit_pattern else None)
    overruling, fallback = None if is_history else given, given or saved.origin.commit
    unnamed, time = "" if saved.in_case else saved.origin.title or UNNAMED, saved.origin.time
    for result in results:
        result.commit = overruling or result.commit or fallback or result.details.get("version")
        result.case = result.case or unnamed
        result.time = result.time or time
        yield result


def _renamed(results: Iterator[Result], case: str, only: str) -> Iterator[Result]:
    """As a command case names its runs, so that imported and measured results can share a series."""
    for result in results:
        result.case = tidy(case if result.case in (only, "") else f"{case}/{result.case}")
        yield result


def _directed(results: Iterator[Result], options: Options) -> Iterator[Result]:
    told: dict[str, Better] = {read_heading(name)[0]: better for name, better in options.better.items()}

    @cache
    def directed(metric: Metric, case: str) -> Metric:
        if metric.name in METRICS and metric.name not in BARE_NAMES:
            return metric
        better = told.get(metric.name) or told.get(read_heading(case or metric.name)[0])
        if not (better := better or (told.get("") if metric.better == "neither" else None)):
            return metric
        return bare(metric.unit, better) if metric.name in BARE_NAMES else replace(metric, better=better)

    for result in results:
        result.values = [(directed(metric, result.case), value) for metric, value in result.values]
        yield result


def _joined(results: Iterator[Result]) -> list[Result]:
    """A long table gives one run in several rows."""
    joined: list[Result] = []
    latest: dict[str, Result] = {}
    for result in results:
        earlier = latest.get(result.case)
        names = {metric.name for metric, _ in earlier.values} if earlier else set()
        if earlier and not result.reason and names and names.isdisjoint(m.name for m, _ in result.values):
            earlier.values += result.values
        else:
            joined.append(result)
            latest[result.case] = result
    return joined
