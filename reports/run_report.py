"""One run, for a terminal or as a page. Both show the same rows."""

from collections.abc import Mapping

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from core.metrics import LATENCIES, STATISTICS, describe
from core.prose import capital
from core.results import Run
from reports.histograms import LENGTHS, histogram_label, histogram_svg
from reports.pages import render
from reports.wording import count, quantity

HEADLINES = ("output_tokens_per_s", "requests_per_s", "ttft_p50", "tpot_p50", "error_rate")


def terminal_report(run: Run, heading: str) -> Group:
    latencies = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    latencies.add_column("")
    for word in STATISTICS.values():
        latencies.add_column(word, justify="right", overflow="fold")
    for label, values in _latency_rows(run):
        latencies.add_row(label, *values)
    others = Table.grid(padding=(0, 1), pad_edge=True)
    for label, value in _other_rows(run):
        others.add_row(Text(label), Text(f"  {value}"))
    notes = [Text.assemble(("Warning: ", "yellow"), warning) for warning in run.warnings]
    if not run.valid:
        notes.append(Text.assemble(("Void: ", "bold red"), run.reason or ""))
    top = [Text(heading, "bold"), Text(run.conditions.get("workload", ""), "dim"), Text(_totals(run))]
    return Group(*top, latencies, others, *([Text(), *notes] if notes else []))


def html_report(run: Run, heading: str, facts: Mapping[str, str]) -> str:
    """`facts` are shown ahead of the run's own conditions."""
    return render(
        "run.html",
        run=run,
        heading=heading,
        totals=_totals(run),
        headlines=[_row(run, name) for name in HEADLINES if name in run.metrics],
        statistics=STATISTICS.values(),
        latencies=_latency_rows(run),
        others=_other_rows(run),
        histograms=[
            (capital(histogram_label(name)), histogram_svg(histogram, name))
            for name in (*LATENCIES, *LENGTHS)
            if (histogram := run.distributions.get(name)) and histogram.edges[0] < histogram.edges[-1]
        ],
        facts={**facts, **run.conditions, **run.details},
    )


def _totals(run: Run) -> str:
    counts = run.counts
    unfinished = f", {counts['unfinished']:,} unfinished" if counts.get("unfinished") else ""
    return (
        f"{count(counts['requests'], 'request')}, {counts['failed']:,} failed{unfinished}; "
        f"{counts['input_tokens']:,} tokens in, {counts['output_tokens']:,} out"
    )


def _latency_rows(run: Run) -> list[tuple[str, list[str]]]:
    return [
        (capital(label), [_row(run, f"{latency}_{statistic}")[1] for statistic in STATISTICS])
        for latency, label in LATENCIES.items()
        if f"{latency}_mean" in run.metrics
    ]


def _other_rows(run: Run) -> list[tuple[str, str]]:
    return [_row(run, name) for name in run.metrics if name.partition("_")[0] not in LATENCIES]


def _row(run: Run, name: str) -> tuple[str, str]:
    measured = run.metrics[name]
    return capital(describe(name).label), quantity(measured.value, measured.unit)
