"""What pages say of imported results: a commit's values, and how to bring some."""

from dash import html

from core.prose import capital
from dashboard.controls import Choice, menu
from dashboard.pages.waiting import what_next
from dashboard.parts import Node, box, facts, section, span, spoken, table
from dashboard.visit import Visit
from reports.wording import quantity
from tracker.views.imported import imported_at
from tracker.views.projects import LineKey, ProjectView

MOST_ROWS = 200


def imported_parts(visit: Visit, line: LineKey, commit_id: int) -> list[Node]:
    """Nothing for a commit with no imported result."""
    found, address = imported_at(visit.session, line, commit_id), visit.address
    if found is None:
        return []
    cases = list(dict.fromkeys(series.case for series, _ in found.values))
    case = address.get("case") if address.get("case") in cases else None
    if case is None and (len(cases) == 1 or len(found.values) > MOST_ROWS):
        case = cases[0]
    choices = [Choice(name, address.changed(case=name), name == case) for name in cases]
    if len(found.values) <= MOST_ROWS:
        choices.insert(0, Choice("All", address.changed(case=None), case is None))
    rows = [
        (
            series.case,
            capital(series.metric.label),
            quantity(values.median[0], unit),
            f"{values.launches[0]:,}: {quantity(values.low[0], unit)} to {quantity(values.high[0], unit)}"
            if values.launches[0] > 1
            else "",
        )
        for series, values in found.values
        if case in (None, series.case)
        for unit in [series.metric.unit]
    ]
    columns = 4 if any(row[3] for row in rows) else 3
    values = table(("Case", "Metric", "Value", "Repeats")[:columns], [row[:columns] for row in rows], (2, 3))
    stated = {spoken(name): value for name, value in sorted(found.facts.get(case or "", {}).items())}
    return [
        box("filters", menu("Case", case or "all", choices)) if len(cases) > 1 else None,
        section("Imported results", values, aside=span("muted", found.source)),
        section("Conditions", box("card padded", facts(stated))) if stated else None,
    ]


def nothing_yet(visit: Visit, project: ProjectView, line: LineKey) -> Node:
    if visit.static or line.testbed in visit.tracker.config.settings_of(project.name).testbeds:
        return what_next(visit, project, line)
    return box("card empty", html.H3("No results on this branch yet"), *import_advice(project.name))


def import_advice(project: str | None = None) -> list[Node]:
    flag = f" --project {project}" if project else ""
    return [
        html.P("To chart the result files that you already have:"),
        html.Pre(f"paceline import FOLDER{flag}"),
    ]
