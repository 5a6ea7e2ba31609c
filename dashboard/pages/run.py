"""One launch, and one of its runs in full."""

from collections.abc import Mapping
from typing import TypeVar

from dash import html

from core.metrics import LATENCIES, METRICS, STATISTICS, describe
from core.prose import capital
from core.results import Run
from dashboard.charts.figures import timeline_figures
from dashboard.parts import (
    Node,
    box,
    drawing,
    facts,
    log_view,
    notice,
    section,
    spoken,
    stat,
    table,
    when,
)
from reports.histograms import histogram_label, histogram_svg
from reports.run_report import HEADLINES
from reports.wording import duration, quantity
from tracker.views.launches import LaunchDetail

Item = TypeVar("Item")

LONGEST_LOG = 200_000


def launch_parts(launch: LaunchDetail) -> list[Node]:
    summary, log = launch.summary, launch.log
    if len(log) > LONGEST_LOG:
        log = (
            f"[The download has the {len(log) - LONGEST_LOG:,} characters before this.]\n{log[-LONGEST_LOG:]}"
        )
    answers = {prompt: "".join(tokens) for prompt, tokens in launch.answers.items()}
    about = f"Started {when(summary.started_at)}, took {duration(summary.duration_s)}. "
    aside = box("muted", about, html.A("Download", href=f"/launches/{summary.id}/log.txt", download=""))
    return [
        *(run_parts(launch.run) if launch.run else []),
        section("Greedy answers", box("card padded", facts(answers))) if answers else None,
        html.Div(section("Log", log_view(log or "The log is empty."), aside=aside), id="log"),
    ]


def run_parts(run: Run) -> list[Node]:
    metrics = in_order(run.metrics, list(METRICS))
    shown = {name: quantity(each.value, each.unit) for name, each in metrics.items()}
    labels = {name: capital(describe(name).label) for name in shown}
    headlines = [name for name in HEADLINES if name in shown] or list(shown)[: len(HEADLINES)]
    latencies = [
        (capital(label), *(shown.get(f"{latency}_{statistic}", "–") for statistic in STATISTICS))
        for latency, label in LATENCIES.items()
        if any(name.startswith(f"{latency}_") for name in shown)
    ]
    tabled = {f"{latency}_{statistic}" for latency in LATENCIES for statistic in STATISTICS}
    others = {labels[name]: value for name, value in shown.items() if name not in tabled}
    others |= {spoken(name): f"{amount:,}" for name, amount in run.counts.items()}
    histograms = [
        (capital(histogram_label(name)), drawing(histogram_svg(histogram, name)))
        for name, histogram in in_order(run.distributions, list(LATENCIES)).items()
        if histogram.counts
        and len(histogram.edges) == len(histogram.counts) + 1
        and histogram.edges[0] < histogram.edges[-1]
    ]
    timelines = timeline_figures(run.timeline)
    conditions = {spoken(name): value for name, value in sorted((run.conditions | run.details).items())}
    heads = ("Latency", *map(capital, STATISTICS.values()))
    return [
        None if run.valid else notice("bad", f"This run is void, and is on no chart. {run.reason}"),
        *(notice("warn", warning) for warning in run.warnings),
        box("card stats", *(stat(labels[name], shown[name]) for name in headlines)) if headlines else None,
        table(heads, latencies, range(1, len(heads))) if latencies else None,
        section("Distributions", tiles(histograms)) if histograms else None,
        section("During the run", tiles(timelines)) if timelines else None,
        box(
            "halves",
            section("Other results", box("card padded", facts(others))) if others else None,
            section("Conditions", box("card padded", facts(conditions))) if conditions else None,
        ),
    ]


def in_order(named: Mapping[str, Item], order: list[str]) -> dict[str, Item]:
    """Postgres gives a JSON object's keys back by their length."""
    return {name: named[name] for name in (*order, *sorted(named)) if name in named}


def tiles(figures: list[tuple[str, Node]]) -> Node:
    return box("tiles", *(box("card padded", html.H3(label), figure) for label, figure in figures))
