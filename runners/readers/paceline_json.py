"""Paceline's own results, as `paceline bench --json` prints them, or as a user's script writes them."""

import math
from typing import Any

from pydantic import ValidationError

from core.errors import InputError
from core.metrics import METRICS
from core.results import Run, Value
from runners.readers.saved import Saved
from runners.readers.units import base_unit


def read(saved: Saved) -> list[Run]:
    runs = []
    for document in saved.objects:
        if "format" not in document or "runs" not in document:
            continue
        if document["format"] not in (1, "1"):
            raise InputError(
                f"{saved.name} has format {document['format']}, and this Paceline reads format 1. Upgrade it."
            )
        runs += [_run(run, f"{saved.name}: runs.{number}") for number, run in enumerate(document["runs"])]
    return runs


def _run(written: dict[str, Any], where: str) -> Run:
    metrics = {name: each for name, each in (written.get("metrics") or {}).items() if not _is_missing(each)}
    try:
        run = Run.model_validate(
            {key: each for key, each in written.items() if each is not None} | {"metrics": metrics}
        )
    except ValidationError as error:
        fault = error.errors()[0]
        advice = ' Write a metric as {"value": 0.05, "unit": "s"}.' if fault["loc"][0] == "metrics" else ""
        raise InputError(f"{where}.{'.'.join(map(str, fault['loc']))}: {fault['msg']}.{advice}") from error
    run.metrics = {name: _in_base_unit(name, value, where) for name, value in run.metrics.items()}
    return run


def _is_missing(metric: object) -> bool:
    value = metric.get("value", 0) if isinstance(metric, dict) else metric
    return value is None or (isinstance(value, float) and not math.isfinite(value))


def _in_base_unit(name: str, written: Value, where: str) -> Value:
    factor, unit = (0.01, "ratio") if written.unit == "%" else base_unit(written.unit)
    if name in METRICS and unit != METRICS[name].unit:
        raise InputError(f'{where}.metrics.{name} is in "{written.unit}". Give it in {METRICS[name].unit}.')
    return Value(value=written.value * factor, unit=unit)
