"""Closes the regressions that a later commit has undone, or that a force-push has taken away."""

from bisect import bisect_left

from core.alerts.line import WINDOW
from core.alerts.model import Finding
from core.alerts.recovery import recovered_at, recovers
from db.models import Regression
from tracker.alerts.investigations import REWRITTEN
from tracker.alerts.line import StoredLine
from tracker.alerts.records import SETTLED, placed_finding


def close_recovered(line: StoredLine) -> None:
    for regression in line.regressions(Regression.state.in_(SETTLED)):
        if regression.head_id not in line.positions:
            regression.state, regression.reason = "dismissed", REWRITTEN
        elif regression.kind != "improvement" and (position := recovery(line, regression)) is not None:
            regression.state, regression.recovered_by_id = "recovered", line.commit_ids[position]


def recovery(line: StoredLine, regression: Regression) -> int | None:
    if regression.combination:
        return None  # Only its own experiment can tell.
    head = line.positions[regression.head_id]
    later = [position for position in line.positions_in("measured") if position > head]
    finding = placed_finding(regression, line.positions)
    if regression.kind == "breakage" or finding is None:
        return min(later, default=None)
    for fix in improvements(line, ("located",)):
        if recovers(finding, fix):
            return fix.head
    # In a history, a machine that got faster looks like a fix. It counts only where nothing better exists.
    return recovery_in_history(line, finding) if regression.state == "unconfirmed" else None


def recovery_in_history(line: StoredLine, finding: Finding) -> int | None:
    measured = line.positions_in("measured")
    split = bisect_left(measured, finding.head)
    history = line.history([*measured[:split][-WINDOW // 4 :], *measured[split:][-WINDOW:]])
    return recovered_at(history, finding, line.policy)


def improvements(line: StoredLine, states: tuple[str, ...]) -> list[Finding]:
    rows = line.regressions(Regression.kind == "improvement", Regression.state.in_(states))
    return sorted(filter(None, (placed_finding(row, line.positions) for row in rows)), key=lambda f: f.head)


def may_be_recovering(line: StoredLine, regression: Regression) -> bool:
    """Whether a later fix is being measured, or shows in a history that still has gaps to fill."""
    finding = placed_finding(regression, line.positions)
    if finding is None:
        return False
    has_gaps = max(line.positions_in("queued", "running"), default=-1) > finding.head
    if has_gaps and recovery_in_history(line, finding) is not None:
        return True
    moved = {shift.key for shift in finding.shifts if shift.worse}
    return any(
        fix.head > finding.head and moved & {shift.key for shift in fix.shifts}
        for fix in improvements(line, ("suspected", "confirmed"))
    )
