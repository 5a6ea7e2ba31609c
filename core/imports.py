"""What reading a result file gives, whichever tool wrote it, and the options that settle its doubts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from core.dates import DateOrder
from core.metrics import Better, Metric
from core.numerals import Decimal
from core.results import Run, Value

RowOrder = Literal["oldest-first", "newest-first"]


class _Nothing(dict[str, Any]):
    """A dataclass shares a default only if it has a hash. Four new dictionaries would slow each result."""

    def __hash__(self) -> int:  # type: ignore[override]
        return 0


NOTHING: Mapping[str, Any] = _Nothing()


@dataclass(frozen=True)
class Options:
    """Each field is the flag of the same name."""

    commit: str | None = None
    commit_pattern: str | None = None
    """A regular expression that finds the commit in a file's path: its first group, or all of it."""
    case: str | None = None
    """Empty for the shortest names, where files are not told apart."""
    decimal: Decimal | None = None
    dates: DateOrder | None = None
    order: RowOrder | None = None
    unit: Mapping[str, str] = field(default_factory=dict)
    """By column or metric, for values that state none. The key "" stands for all others,
    and the unit "" there leaves them as they are written."""
    better: Mapping[str, Better] = field(default_factory=dict)
    """Keyed like `unit`, for metrics that Paceline does not know."""


@dataclass(slots=True)
class Result:
    """One case, measured once. A history holds millions, so nothing is validated or copied here."""

    case: str
    values: list[tuple[Metric, float]]
    """Finite and in base units. No name occurs twice."""
    commit: str | None = None
    """As written: a full or short sha, a tag, or any other label, such as a build number."""
    time: datetime | None = None
    """When it was measured. Always aware: a time that states no zone is taken as UTC."""
    line: int | None = None
    testbed: str | None = None
    branch: str | None = None
    gaps: Sequence[Metric] = ()
    """The metrics for which the file says that there is no value."""
    subject: str | None = None
    committed_at: datetime | None = None
    reason: str | None = None
    """Why the run is void."""
    warnings: Sequence[str] = ()
    counts: Mapping[str, int] = NOTHING
    conditions: Mapping[str, str] = NOTHING
    details: Mapping[str, str] = NOTHING
    attachments: Mapping[str, Any] = NOTHING
    """A run's `distributions`, `timeline` and `levels`, which only Paceline's own files hold."""

    def as_run(self) -> Run:
        return Run(
            case=self.case,
            valid=self.reason is None,
            reason=self.reason,
            warnings=list(self.warnings),
            counts=dict(self.counts),
            metrics={metric.name: Value(value=value, unit=metric.unit) for metric, value in self.values},
            conditions=dict(self.conditions),
            details=dict(self.details),
            **self.attachments,
        )


@dataclass(frozen=True)
class ResultFile:
    name: str
    """Its path. An archive counts as a folder: `old.tar.gz/march/serve.json`."""
    format: str
    """Empty for a file that is broken before its format shows."""
    results: Iterator[Result]
    """Read it before asking for the next file. It raises `InputError` where the file is bad."""
    warnings: list[str] = field(default_factory=list)
    """Complete once `results` is used up."""
    modified: datetime | None = None


@dataclass(frozen=True)
class Skipped:
    """A file in a folder or an archive that holds no results at all, such as a README or a log."""

    name: str
    reason: str
