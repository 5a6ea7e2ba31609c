"""Draws what `track` saved: a column for each project, a dot for each launch, a line through the medians."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

Version = Mapping[str, Any]

TITLES = {"source": "Commits built from source", "releases": "conda-forge's releases"}
ROWS = {"output_tokens_per_s": "Output tokens/s", "ttft_p50": "Median TTFT (s)"}
COLOURS = {"one-user": "#2563eb", "four-users": "#d97706"}


def draw(projects: Mapping[str, Sequence[Version]], path: Path) -> None:
    figure = Figure(figsize=(10, 5.6), dpi=110, layout="constrained")
    widths = [len(versions) for versions in projects.values()]
    grid = figure.subplots(len(ROWS), len(projects), sharex="col", sharey="row", width_ratios=widths)
    for row, (metric, label) in zip(grid, ROWS.items(), strict=True):
        for axes, versions in zip(row, projects.values(), strict=True):
            _panel(axes, versions, metric)
        row[0].set_ylabel(label)
        row[0].set_ylim(bottom=0)
    for axes, name in zip(grid[0], projects, strict=True):
        axes.set_title(TITLES[name], loc="left", fontsize=11)
    grid[0][-1].legend(frameon=False)
    figure.savefig(path)


def values(version: Version, case: str, metric: str) -> list[float]:
    runs = (run for launch in version["launches"] for run in launch["runs"])
    return [run["metrics"][metric]["value"] for run in runs if run["case"] == case and run["valid"]]


def _panel(axes: Axes, versions: Sequence[Version], metric: str) -> None:
    for case, colour in COLOURS.items():
        launches = [values(version, case, metric) for version in versions]
        axes.plot([median(each) if each else float("nan") for each in launches], color=colour, label=case)
        for place, each in enumerate(launches):
            axes.plot([place] * len(each), each, "o", color=colour, markersize=4, alpha=0.6)
    axes.set_xticks(range(len(versions)), [_label(version) for version in versions], fontsize=9)
    axes.margins(x=0.1)
    axes.grid(axis="y", color="#e5e7eb")
    axes.spines[["top", "right"]].set_visible(False)


def _label(version: Version) -> str:
    """A release goes by its number alone, since its package may be months younger than its code."""
    return str(version["tag"] or f"{version['subject'].split()[0]}\n{version['committed_at'][:7]}")
