"""The four files of a report."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from core.experiments.evidence import Evidence
from reports.experiments.data import as_csv, as_document
from reports.experiments.formats import as_html, as_markdown
from reports.experiments.model import Report
from reports.experiments.report import make_report


@dataclass(frozen=True)
class Outcome:
    evidence: Evidence
    finished: bool

    @cached_property
    def report(self) -> Report:
        return make_report(self.evidence, finished=self.finished)

    @cached_property
    def document(self) -> dict[str, Any]:
        return as_document(self.evidence, self.report, finished=self.finished)


@dataclass(frozen=True)
class Format:
    media_type: str
    write: Callable[[Outcome], str]


FORMATS = {
    "report.html": Format("text/html", lambda outcome: as_html(outcome.report)),
    "report.md": Format("text/markdown", lambda outcome: as_markdown(outcome.report)),
    "report.csv": Format("text/csv", lambda outcome: as_csv(outcome.evidence)),
    "report.json": Format("application/json", lambda outcome: json.dumps(outcome.document, indent=2) + "\n"),
}
