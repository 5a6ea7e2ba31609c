"""The menus above the time series."""

from core.config import RELEASES
from core.prose import capital
from dashboard.address import Address
from dashboard.charts.selection import Selection
from dashboard.charts.stack import Stack
from dashboard.controls import Choice, menu, several, tabs
from dashboard.parts import Node, box, link
from dashboard.visit import Visit
from reports.wording import count
from tracker.views.projects import project_names

RANGES = (50, 200, 1000)
MOST_BASELINES = 8


def filter_bar(visit: Visit, selection: Selection, stack: Stack) -> Node:
    address = visit.address.changed(page=None, commit=None, run=None)
    menus = line_menus(visit, address, selection)
    if selection.listed and stack.main.window:
        menus += [case_menu(address.changed(metric=None) if visit.static else address, selection)]
        view = [metric_menu(address, selection), *view_menus(visit.address, selection, stack)]
        menus += [depth_tabs(address)] if visit.static else view
    return box("filters", *menus)


def line_menus(visit: Visit, address: Address, selection: Selection) -> list[Node]:
    project = selection.project
    own = [line for line in selection.lines if line.project == project.name]
    menus = []
    for name, options, chosen, start in (
        (
            "branch",
            project.branches,
            [line.branch or "" for line in own],
            address.changed(from_=None, to=None),
        ),
        ("testbed", project.testbeds, [line.testbed for line in own], address),
    ):
        chosen = list(dict.fromkeys(chosen))
        if name == "branch" and address.get("x") == "release":
            start = start.changed(x=None)
        if len(options) > 1:
            choices = several(start, name, {each: each for each in options}, chosen)
            menus.append(menu(capital(name), ", ".join(chosen), choices))
    others = {name: name for name in project_names(visit.session) if name != project.name}
    if others and not visit.static:
        engines = address.all("engine")
        choices = [
            Choice("None", address.changed(engine=None), not engines),
            *several(address, "engine", others, engines),
        ]
        menus.append(menu("Overlay", ", ".join(engines) or "none", choices))
    return menus


def case_menu(address: Address, selection: Selection) -> Node:
    chosen = address.all("case")
    options = {each.case: each.case for each in selection.listed}
    choices = [
        Choice("All", address.changed(case=None), not chosen),
        *several(address, "case", options, chosen),
    ]
    return menu("Case", summary(chosen, "case") or "all", choices)


def metric_menu(address: Address, selection: Selection) -> Node:
    asked = address.all("metric")
    options = {each.metric.name: capital(each.metric.label) for each in selection.listed}
    chosen = [name for name in asked if name in options]
    choices = [
        Choice("Headline", address.changed(metric=None), not asked),
        Choice("All", address.changed(metric="all"), "all" in asked),
        *several(address, "metric", options, chosen),
    ]
    shown = "all" if "all" in asked else summary([options[name] for name in chosen], "metric")
    return menu("Metric", shown or "headline", choices)


def depth_tabs(address: Address) -> Node:
    """What a static page has in place of the menu. All the metrics are offered a case at a time."""
    if not address.get("case"):
        return None
    every = address.get("metric") == "all"
    headline = Choice("Headline", address.changed(metric=None), not every)
    return tabs("Metrics", [headline, Choice("All metrics", address.changed(metric="all"), every)])


def summary(chosen: list[str], noun: str) -> str:
    return count(len(chosen), noun) if len(chosen) > 1 else "".join(chosen)


def view_menus(address: Address, selection: Selection, stack: Stack) -> list[Node]:
    entries, window = stack.main.outline.entries, stack.main.window
    axes = [] if stack.main.outline.line.branch == RELEASES and address.get("x") != "release" else ["commit"]
    axes += ["date"] * (entries[0].time_s is not None) + ["release"] * (
        RELEASES in selection.project.branches
    )
    by_axis = [
        Choice(capital(x), address.changed(x=None if x == "commit" else x), x == stack.axis) for x in axes
    ]

    whole = address.changed(from_=None, to=None, last=None)
    zoomed = len(window) < len(entries)
    ranges = [Choice("Whole history", whole, not zoomed)]
    ranges += [
        Choice(f"Last {n:,} commits", whole.changed(last=n), n == address.number("last")) for n in RANGES
    ]

    baseline, is_releases = address.get("baseline"), stack.main.outline.line.branch == RELEASES
    tags = [
        entry.tag for entry in reversed(entries) if entry.tag and (entry.tag != entry.sha or is_releases)
    ][:MOST_BASELINES]
    bases = {None: "Values", "first": "% of the first commit shown"} | {tag: f"% of {tag}" for tag in tags}
    by_base = [
        Choice(label, address.changed(baseline=base), base == baseline) for base, label in bases.items()
    ]
    return [
        menu("Axis", stack.axis, by_axis),
        menu("Show", "values" if stack.baseline is None else f"% of {entries[stack.baseline].name}", by_base),
        menu("Range", count(len(window), "commit") if zoomed else "all", ranges),
        link("Reset zoom", whole, "button") if zoomed else None,
    ]
