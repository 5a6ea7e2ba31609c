"""A project's time series."""

from dash import html

from core.prose import capital
from dashboard.address import commit_address
from dashboard.charts.components import annotation_list, chart_stack
from dashboard.charts.selection import Selection, select
from dashboard.charts.stack import Stack, stack_of
from dashboard.controls import Choice, measure_button, note_button, tabs
from dashboard.pages.diff import diff_link
from dashboard.pages.filters import filter_bar
from dashboard.pages.imported import nothing_yet
from dashboard.parts import (
    Node,
    attributes,
    badge,
    box,
    heading,
    link,
    section,
    span,
    stat,
)
from dashboard.visit import Page, Visit
from reports.wording import count, quantity
from tracker.views.outline import find_commit
from tracker.views.projects import NotFound

MOST_IN_PANEL = 4


def series_page(visit: Visit, project: str) -> Page:
    selection = select(visit, project)
    line = selection.lines[0]
    stack = stack_of(visit, selection, selection.shown)
    entries = stack.main.outline.entries
    measured = len(stack.main.outline.in_state("measured"))
    summary = f"{measured:,} of {count(len(entries), 'commit')} measured"
    body = [
        heading(project, span("muted", summary) if entries else None),
        filter_bar(visit, selection, stack),
    ]
    if not entries or not selection.listed:
        body.append(nothing_yet(visit, selection.project, line))
    elif not selection.shown:
        everything = link("Show every case", visit.address.changed(case=None, metric=None))
        body.append(box("card empty", "No series matches these filters. ", everything))
    else:
        body += [chart_stack(visit, stack, selection.shown), pager(visit, selection)]
    if entries:
        add = note_button(line, entries[stack.main.window[-1]].reference)
        body += [
            section("Annotations", annotation_list(visit, stack), aside=add),
            run_panel(visit, selection, stack),
        ]
    return Page(project, body, project, restless=not selection.listed)


def pager(visit: Visit, selection: Selection) -> Node:
    if selection.pages < 2:
        return None
    numbers = [
        n for n in range(1, selection.pages + 1) if n in (1, selection.pages) or abs(n - selection.page) < 4
    ]
    choices = [
        Choice(str(n), visit.address.changed(page=n if n > 1 else None), n == selection.page) for n in numbers
    ]
    return box(
        "pager", span("muted", count(len(selection.matching), "chart")), tabs("Pages", choices, "to-top")
    )


def run_panel(visit: Visit, selection: Selection, stack: Stack) -> Node:
    """The run of the commit that was clicked, in brief."""
    outline, address = stack.main.outline, visit.address
    line = outline.line
    try:
        index = outline.indexes[find_commit(visit.session, line, address.get("commit") or "").id]
    except (NotFound, KeyError):
        return None
    entry = outline.entries[index]
    cases = [each.case for each in selection.shown]
    case = address.get("run") or next(iter(cases), None)
    values = [(each.metric, stack.main.values[each.key]) for each in selection.shown if each.case == case]
    stats = [
        stat(capital(metric.label), quantity(own.median[index], metric.unit))
        for metric, own in values[:MOST_IN_PANEL]
        if own.launches[index]
    ]
    close = address.changed(commit=None, run=None)
    top = box(
        "panel-head",
        span("sha", entry.name),
        html.Strong(entry.subject),
        badge(entry.state),
        html.A("×", href=str(close), className="close", **attributes(aria_label="Close")),
    )
    buttons = box(
        "buttons",
        link(
            "Run and log",
            commit_address(line.project, entry.reference, testbed=line.testbed, case=case),
            "button primary",
        ),
        diff_link(visit, line.project, entry.sha, "button"),
        note_button(line, entry.reference),
        link("Use as baseline", address.changed(baseline=entry.reference), "button"),
        measure_button(line, entry.sha, entry.state),
        span("muted", "Click another point to compare."),
    )
    about = box("muted", " · ".join(filter(None, (entry.author, case if stats else None, entry.cause))))
    picked = attributes(data_picked=float(stack.main.xs[index]), aria_label="Run")
    return html.Aside([top, about, box("stats", *stats), buttons], className="panel", **picked)
