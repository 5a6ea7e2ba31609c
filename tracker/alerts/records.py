"""Between the stored form of suspicions and findings, and the plain data that `core.alerts` decides on."""

from typing import TypeVar

from pydantic import TypeAdapter

from core.alerts.model import Finding, Known, Outcome, Suspicion
from db.models import Investigation, Json, Regression

Stored = TypeVar("Stored", Suspicion, Outcome, Finding)

SUSPICION, OUTCOME, FINDING = TypeAdapter(Suspicion), TypeAdapter(Outcome), TypeAdapter(Finding)
SETTLED = ("located", "unconfirmed")
"""The range is as narrow as it will get."""
STANDING = ("suspected", "confirmed", *SETTLED)


def to_json(adapter: TypeAdapter[Stored], value: Stored) -> Json:
    stored: Json = adapter.dump_python(value, mode="json")
    return stored


def known(investigation: Investigation) -> Known:
    outcome = None if investigation.outcome is None else OUTCOME.validate_python(investigation.outcome)
    return Known(SUSPICION.validate_python(investigation.suspicion), outcome)


def finding_of(regression: Regression) -> Finding | None:
    return None if regression.finding is None else FINDING.validate_python(regression.finding)


def is_open(regression: Regression) -> bool:
    return regression.state in STANDING and regression.triage not in ("accepted", "dismissed")
