"""Searches the series around each new point, and opens an investigation for each new suspicion."""

from collections.abc import Iterator

from core.alerts.line import WINDOW
from core.alerts.model import Finding, Known, Suspicion
from core.alerts.patience import can_wait
from core.alerts.suspicion import suspect
from core.queue.investigations import is_too_faint
from db.models import Investigation, Position, Regression, Tracking
from tracker.alerts.history import history_of
from tracker.alerts.line import HAS_RESULT, Cases, StoredLine
from tracker.alerts.records import FINDING, STANDING, SUSPICION, known, to_json
from tracker.alerts.reference import machine_shifts_on


def raise_suspicions(line: StoredLine) -> None:
    shifts = machine_shifts_on(line.session, line.branch.project_id, line.testbed)
    backlog = line.backlog()
    for cases in line.schedules:
        for window in windows(line, cases):
            history, raised = history_of(line, window, cases), known_in(line, window)
            for suspicion in suspect(history, raised, line.policy, shifts=shifts, backfilling=bool(backlog)):
                faint = is_too_faint(suspicion, line.policy.tolerance, len(backlog), is_investigating(line))
                if not faint and not can_wait(suspicion, backlog, oldest_regression(line)):
                    open_investigation(line, suspicion)


def is_investigating(line: StoredLine) -> bool:
    return bool(line.investigations(Investigation.outcome.is_(None), Investigation.suspicion.is_not(None)))


def oldest_regression(line: StoredLine) -> int | None:
    standing = line.findings(Regression.kind == "regression", Regression.state.in_(STANDING))
    return min((finding.base for _, finding in standing), default=None)


def windows(line: StoredLine, cases: Cases) -> Iterator[list[int]]:
    """The newest points, and those around any older commit that has just been measured."""
    window = line.before(None, WINDOW, cases)
    if window:
        yield window
    for position in reversed(line.positions(~Tracking.scanned, HAS_RESULT)):
        if len(window) == WINDOW and position < window[WINDOW // 4]:
            older = line.before(position, WINDOW // 2, cases)
            if (older and older[0] < window[0]) or position < window[0]:
                window = older + line.since(position, WINDOW - len(older), cases)
                yield window


def known_in(line: StoredLine, window: list[int]) -> list[Known]:
    near = line.holds(Investigation.head_id, Position.position >= window[0])
    raised = line.investigations(Investigation.suspicion.is_not(None), near)
    return [known(row) for row in raised if still_holds(line, row)]


def still_holds(line: StoredLine, investigation: Investigation) -> bool:
    """False once a force-push, or a release between two others, has moved its commits."""
    suspicion = known(investigation).suspicion
    line.learn_places([suspicion.base, suspicion.head])
    ends = line.known_ids.get(suspicion.base), line.known_ids.get(suspicion.head)
    return ends == (investigation.base_id, investigation.head_id)


def open_investigation(line: StoredLine, suspicion: Suspicion) -> None:
    place = {
        "branch": line.branch,
        "testbed": line.testbed,
        "base_id": line.commit_at(suspicion.base),
        "head_id": line.commit_at(suspicion.head),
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
