"""Searches the series around each new point, and opens an investigation for each new suspicion."""

from bisect import bisect_left
from collections.abc import Iterator

from core.alerts.line import WINDOW
from core.alerts.model import Finding, Known, Suspicion
from core.alerts.suspicion import suspect
from db.models import Investigation, Regression
from tracker.alerts.line import StoredLine
from tracker.alerts.records import FINDING, STANDING, SUSPICION, known, to_json
from tracker.alerts.reference import machine_shifts_on

SHORT_BACKLOG = 30
"""A longer one may never be caught up on."""


def raise_suspicions(line: StoredLine) -> None:
    shifts = machine_shifts_on(line.session, line.branch.project_id, line.testbed)
    backlog = line.positions_in("queued", "running")
    for window in windows(line):
        history, raised = line.history(window), known_in(line, window)
        for suspicion in suspect(history, raised, line.policy, shifts=shifts, backfilling=bool(backlog)):
            if not can_wait(line, suspicion, backlog):
                open_investigation(line, suspicion)


def can_wait(line: StoredLine, suspicion: Suspicion, backlog: list[int]) -> bool:
    """Good news is not urgent, and commits that will soon be measured anyway narrow its range for nothing."""
    in_range = any(suspicion.base < position < suspicion.head for position in backlog)
    if suspicion.worse or not in_range or len(backlog) > SHORT_BACKLOG:
        return False
    # A fix is urgent: it decides whether its regression is mailed.
    standing = line.regressions(Regression.kind == "regression", Regression.state.in_(STANDING))
    return all(line.positions.get(each.base_id, suspicion.head) >= suspicion.head for each in standing)


def windows(line: StoredLine) -> Iterator[list[int]]:
    """The newest points, and those around any older commit that has just been measured."""
    measured = line.positions_in("measured", "failed")
    covered_from = max(0, len(measured) - WINDOW)
    if measured:
        yield measured[covered_from:]
    for position in reversed(measured):
        index = bisect_left(measured, position)
        if not line.trackings[position][2] and covered_from > 0 and index < covered_from + WINDOW // 4:
            covered_from = max(0, index - WINDOW // 2)
            yield measured[covered_from : covered_from + WINDOW]


def known_in(line: StoredLine, window: list[int]) -> list[Known]:
    raised = line.investigations(Investigation.suspicion.is_not(None))
    near = [row for row in raised if line.positions.get(row.head_id, -1) >= window[0]]
    return [known(row) for row in near if still_holds(line, row)]


def still_holds(line: StoredLine, investigation: Investigation) -> bool:
    """False once a force-push, or a release between two others, has moved its commits."""
    suspicion = known(investigation).suspicion
    ends = line.commit_ids.get(suspicion.base), line.commit_ids.get(suspicion.head)
    return ends == (investigation.base_id, investigation.head_id)


def open_investigation(line: StoredLine, suspicion: Suspicion) -> None:
    place = {
        "branch": line.branch,
        "testbed": line.testbed,
        "base_id": line.commit_ids[suspicion.base],
        "head_id": line.commit_ids[suspicion.head],
    }
    line.session.add(
        Regression(
            **place,
            investigation=Investigation(**place, suspicion=to_json(SUSPICION, suspicion)),
            kind="regression" if suspicion.worse else "improvement",
            state="suspected",
            finding=to_json(FINDING, Finding(suspicion.base, suspicion.head, suspicion.shifts)),
        )
    )
    line.session.flush()
