"""From an experiment's launches to its report, and to its data as JSON and CSV."""

import csv
from collections.abc import Callable, Iterator
from io import StringIO
from typing import Any

from pydantic_core import to_jsonable_python

from core.experiments.contrasts import MEAN, contrasts
from core.experiments.definition import Question
from core.experiments.evidence import Evidence
from core.metrics import METRICS, describe
from reports.experiments import appendix, capacity, engines, features, flags, upgrade
from reports.experiments.model import Answer, Report
from reports.spreadsheets import inert
from reports.wording import count

ANSWERS: dict[Question, Callable[[Evidence], Answer]] = {
    "flags": flags.answer,
    "upgrade": upgrade.answer,
    "features": features.answer,
    "engines": engines.answer,
    "capacity": capacity.answer,
}
COLUMNS = ("arm", "case", "metric", "unit", "value", "ratio", "low", "high", "failure")


def make_report(evidence: Evidence, *, finished: bool) -> Report:
    definition = evidence.definition
    answer = ANSWERS[definition.question](evidence)
    launches = [launch for own in evidence.launches.values() for launch in own]
    facts = next(filter(None, (appendix.facts_of(evidence, arm) for arm in range(len(definition.arms)))), {})
    parts = [
        "" if finished else "Unfinished",
        count(len(launches), "launch", "launches") + f" in {count(definition.rounds, 'round')}",
        facts.get("gpu") or facts.get("cpu", ""),
        f"{min(launch.started_at for launch in launches):%Y-%m-%d}" if launches else "",
    ]
    sections = [*answer.sections, *appendix.sections(evidence)]
    sections.sort(key=lambda section: section.appendix)
    return Report(definition.title, " · ".join(filter(None, parts)), answer, sections)


def as_document(evidence: Evidence, report: Report, *, finished: bool) -> dict[str, Any]:
    document = {
        "format": 1,
        "question": evidence.definition.question,
        "title": report.title,
        "finished": finished,
        "answered": report.answer.answered,
        "verdict": report.answer.verdict,
        "conclusion": report.answer.conclusion,
        **report.answer.data,
        "arms": appendix.arms_data(evidence),
    }
    return dict(to_jsonable_python(document))


def as_csv(evidence: Evidence) -> str:
    """Each metric's median over the rounds, in base units, and its ratio to the first arm's."""
    text = StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(COLUMNS)
    writer.writerows([_cell(value) for value in row] for row in _rows(evidence))
    return text.getvalue()


def _rows(evidence: Evidence) -> Iterator[list[str | float]]:
    found = contrasts(evidence, [name for name, metric in METRICS.items() if metric.unit != "ratio"])
    ratios = {(each.arm, *d.key): d for each in found if not each.reasons for d in (*each.cells, *each.means)}
    for index, arm in enumerate(evidence.definition.arms):
        means = {metric: d.after for (own, cell, metric), d in ratios.items() if (own, cell) == (index, MEAN)}
        for cell in [*evidence.cells(), MEAN]:
            if fault := evidence.fault(index, cell):
                yield [arm.name, cell, "", "", "", "", "", "", fault.cause]
            for metric, value in (means if cell == MEAN else evidence.medians(index, cell)).items():
                difference = ratios.get((index, cell, metric))
                ratio = list(vars(difference.ratio).values()) if difference else [""] * 3
                yield [arm.name, cell, metric, describe(metric).unit, value, *ratio, ""]


def _cell(value: str | float) -> str:
    return inert(value) if isinstance(value, str) else f"{value:.6g}"
