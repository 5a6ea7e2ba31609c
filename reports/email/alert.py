"""All that an email says about one regression, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass

from core.alerts.model import Finding


@dataclass(frozen=True)
class CommitCard:
    sha: str
    name: str
    subject: str
    author: str
    url: str | None
    pull_request: int | None
    pull_request_url: str | None
    files: list[str]
    file_count: int


@dataclass(frozen=True)
class Trace:
    """The leading series around the change, in commit order. The cause lies after `base`, up to `head`."""

    names: list[str]
    values: list[float | None]
    base: int
    head: int


@dataclass(frozen=True)
class Alert:
    id: int
    project: str
    branch: str
    testbed: str
    confirmed: bool
    finding: Finding | None
    """None for a breakage."""
    reason: str | None
    base: CommitCard
    suspects: list[CommitCard]
    """The culprit alone, or the newest commits of the range, oldest first."""
    suspect_count: int
    named: bool
    related: list[str]
    log_tail: str
    trace: Trace | None
    reproduce: str | None
    url: str
    chart_url: str
    features: Sequence[str] = ()
    """Set where only this combination of features is broken."""
