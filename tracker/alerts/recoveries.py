"""Closes the regressions that a later commit has undone, or that a force-push has taken away."""

from core.alerts.line import WINDOW
from core.alerts.model import Finding
from core.alerts.patience import gaps_may_show_fix
from core.alerts.recovery import may_undo, recovered_at, recovers
from db.models import Position, Regression, Tracking
from tracker.alerts.history import history_of
from tracker.alerts.investigations import REWRITTEN
from tracker.alerts.line import StoredLine
from tracker.alerts.records import SETTLED

IS_SETTLED = Regression.state.in_(SETTLED)


def dismiss_rewritten(line: StoredLine) -> None:
    for regression in line.regressions(IS_SETTLED, ~line.holds(Regression.head_id)):
        regression.state, regression.reason = "dismissed", REWRITTEN


def close_recovered(line: StoredLine) -> None:
    """Only its own experiment can tell that of a broken combination of features."""
    for breakage in line.regressions(
        IS_SETTLED, Regression.kind == "breakage", Regression.combination.is_(None)
    ):
        for head in line.positions_of([breakage.head_id]).values():
            works = line.positions(Tracking.state == "measured", Position.position > head, most=1)
            close(line, breakage, min(works, default=None))
    standing = IS_SETTLED, Regression.kind == "regression"
    if line.has_new_findings:
        fixes = changes(line, ("located",))
        for regression, finding in line.findings(*standing):
            close(line, regression, next((fix.head for fix in fixes if recovers(finding, fix)), None))
    # In a history, a machine that got faster looks like a fix. It counts only where nothing better exists.
    for regression, finding in line.findings(*standing, Regression.state == "unconfirmed"):
        close(line, regression, recovery_in_history(line, finding))


def close(line: StoredLine, regression: Regression, position: int | None) -> None:
    if position is not None:
        regression.state, regression.recovered_by_id = "recovered", line.commit_at(position)


def recovery_in_history(line: StoredLine, finding: Finding) -> int | None:
    cases = line.schedule_of(finding.shifts[0].key[0])
    since = [position for position in line.before(None, WINDOW, cases) if position >= finding.head]
    history = history_of(line, line.before(finding.head, WINDOW // 4, cases) + since, cases)
    return recovered_at(history, finding, line.policy)


def changes(line: StoredLine, states: tuple[str, ...]) -> list[Finding]:
    """For better or worse, since a trade-off can undo a regression too."""
    rows = line.findings(Regression.state.in_(states))
    return sorted((finding for _, finding in rows), key=lambda finding: finding.head)


def may_be_recovering(line: StoredLine, regression: Regression) -> bool:
    """Whether a later fix is being measured, or shows in a history that still has gaps to fill."""
    for _, finding in line.findings(Regression.id == regression.id):
        if gaps_may_show_fix(finding.head, line.backlog()) and recovery_in_history(line, finding) is not None:
            return True
        return any(may_undo(finding, other) for other in changes(line, ("suspected", "confirmed")))
    return False
