"""An alert for a channel: a few lines for people, and the facts for programs."""

from dataclasses import dataclass
from datetime import UTC, datetime
from math import isfinite
from typing import Any

from core.alerts.model import Shift
from reports.email.alert import Alert, CommitCard
from reports.email.compose import evidence, silence_title, title
from reports.findings import rows

MOST_ROWS = 6


@dataclass(frozen=True)
class Notice:
    type: str
    """regression, improvement, breakage, recovery or silence."""
    project: str | None
    title: str
    lines: list[str]
    """Plain text. Like the title, it holds what users wrote."""
    url: str
    facts: dict[str, Any]


def alert_notice(kind: str, alert: Alert) -> Notice:
    table = rows(alert.finding.shifts) if alert.finding else []
    lines = [evidence(alert), *filter(None, [alert.reason])]
    lines += [
        f"{row.case}, {row.metric}: {row.before} → {row.after}, {row.change} ({row.interval})"
        for row in table[:MOST_ROWS]
    ]
    if more := len(table[MOST_ROWS:]):
        lines.append(f"And {more} more series.")
    author = alert.suspects[-1].author if alert.named else ""
    lines.append(place(alert) + (f", commit by {author}" if author else ""))
    return Notice(kind, alert.project, title(alert), lines, alert.url, facts_of(alert))


def recovery_notice(alert: Alert, fix: CommitCard) -> Notice:
    what = f"{'Recovered' if alert.finding else 'It works again'} at {fix.name} {fix.subject[:72]}"
    lines = [f"This closes: {title(alert)}", place(alert)]
    facts = facts_of(alert) | {"recovered_by": fix.sha}
    return Notice("recovery", alert.project, what.strip(), lines, alert.url, facts)


def silence_notice(runner: str, testbed: str, seen_at: datetime, url: str) -> Notice:
    facts = {
        "runner": runner,
        "testbed": testbed,
        "seen_at": seen_at.astimezone(UTC).isoformat(timespec="seconds"),
    }
    return Notice("silence", None, silence_title(runner, seen_at), [f"Testbed {testbed}"], url, facts)


def place(alert: Alert) -> str:
    return f"Branch {alert.branch}, testbed {alert.testbed}"


def facts_of(alert: Alert) -> dict[str, Any]:
    head = alert.suspects[-1].sha
    return {
        "regression": alert.id,
        "branch": alert.branch,
        "testbed": alert.testbed,
        "confirmed": alert.confirmed,
        "base": alert.base.sha,
        "head": head,
        "culprit": head if alert.named else None,
        "reason": alert.reason,
        "ratios": [ratio_of(shift) for shift in alert.finding.shifts] if alert.finding else [],
    }


def ratio_of(shift: Shift) -> dict[str, Any]:
    return {
        "case": shift.key[0],
        "metric": shift.key[1],
        "unit": shift.metric.unit,
        "base": shift.before,
        "head": shift.after,
        "ratio": shift.ratio.estimate,
        "low": shift.ratio.low,
        "high": shift.ratio.high if isfinite(shift.ratio.high) else None,
    }
