"""The result format: what one case measured in one launch."""

from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel, ConfigDict

from core.metrics import describe


class Record(BaseModel):
    """Unknown keys are ignored, so that a newer runner can report to an older tracker."""

    model_config = ConfigDict(allow_inf_nan=False, protected_namespaces=(), defer_build=True)


class Value(Record):
    value: float
    unit: str


class Histogram(Record):
    """`counts[i]` values fell between `edges[i]` and `edges[i + 1]`."""

    edges: list[float]
    counts: list[int]


class Level(Record):
    """One step of a capacity search."""

    load: float
    """Users, or requests a second."""
    missed: list[str] = []
    """The limits that it broke, or why its run is void. Empty where it kept the SLO."""
    requests: int = 0
    metrics: dict[str, float] = {}


class Run(Record):
    case: str
    valid: bool = True
    reason: str | None = None
    """Why the run is void. A void run is stored, and never charted or compared."""
    warnings: list[str] = []
    counts: dict[str, int] = {}
    metrics: dict[str, Value] = {}
    distributions: dict[str, Histogram] = {}
    timeline: dict[str, list[float | None]] = {}
    """Probe samples in columns of one length. `time_s` counts from the start of the load."""
    levels: list[Level] = []
    conditions: dict[str, str] = {}
    """What decides comparability, and no commit can change: workload, model, flags, hardware, driver."""
    details: dict[str, str] = {}
    """What the commit itself decides, and is blamed for: its version, packages and defaults."""


class Results(Record):
    format: Literal[1] = 1
    runs: list[Run]


def with_units(numbers: Mapping[str, float]) -> dict[str, Value]:
    """Numbers in base units, keyed by names from the metric table."""
    return {name: Value(value=number, unit=describe(name).unit) for name, number in numbers.items()}
