"""Turns an investigation's findings into regressions. Findings that share a cause are one regression."""

from collections.abc import Sequence

from core.alerts.identity import merge, same_cause
from core.alerts.model import REASONS, Finding
from db.models import Regression
from tracker.alerts.line import StoredLine
from tracker.alerts.records import FINDING, to_json


def record_findings(line: StoredLine, suspected: Regression, findings: Sequence[Finding]) -> None:
    """The suspected regression keeps its id, as the first finding that goes its way."""
    unused: Regression | None = suspected
    line.has_new_findings = True
    for finding in sorted(findings, key=lambda finding: finding.worse != (suspected.kind == "regression")):
        if twin := twin_of(line, suspected, finding):
            regression, earlier = twin
            describe(line, regression, merge(earlier, finding))
            regression.triage = regression.triage or suspected.triage
            if unused:
                unused.state, unused.reason = (
                    "merged",
                    f"It has the same cause as regression {regression.id}.",
                )
        else:
            regression = unused or Regression(
                branch_id=line.branch.id, testbed=line.testbed, investigation_id=suspected.investigation_id
            )
            regression.state, unused = "located", None
            describe(line, regression, finding)
            line.session.add(regression)
        line.session.flush()


def twin_of(line: StoredLine, suspected: Regression, finding: Finding) -> tuple[Regression, Finding] | None:
    settled = Regression.state.in_(("located", "unconfirmed", "recovered"))
    others = line.findings(settled, Regression.id != suspected.id, since=finding.base)
    return next(((other, earlier) for other, earlier in others if same_cause(earlier, finding)), None)


def describe(line: StoredLine, regression: Regression, finding: Finding) -> None:
    if finding.worse and regression.kind == "improvement":
        regression.announced = False  # It has turned out to be a trade-off.
    regression.kind = "regression" if finding.worse else "improvement"
    if regression.state != "recovered":
        regression.state = "unconfirmed" if finding.reason == "unconfirmed" else "located"
    regression.base_id, regression.head_id = line.commit_at(finding.base), line.commit_at(finding.head)
    regression.culprit_id = None if finding.culprit is None else line.commit_at(finding.culprit)
    regression.reason = REASONS[finding.reason] if finding.reason else None
    regression.finding = to_json(FINDING, finding)
