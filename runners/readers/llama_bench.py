"""llama.cpp's `llama-bench`: one run for each row, named as the tool names its tests (`pp512`, `tg128`)."""

import math
from pathlib import PureWindowsPath

from core.results import Run, with_units
from runners.readers.llama_bench_rows import TEST_FIELDS, BenchRow, rows
from runners.readers.saved import Saved

MEASURED = {"test_time", "avg_ns", "stddev_ns", "avg_ts", "stddev_ts", "samples_ns", "samples_ts"}
MODEL = {"model_filename", "model_type", "model_size", "model_n_params", "size", "params"}
BUILD = {"build_commit", "build_number"}


def read(saved: Saved) -> list[Run]:
    found = rows(saved)
    settings = [_settings(row) for row in found]
    repeats_a_test = len({(row.prompt, row.generated, row.depth) for row in found}) < len(found)
    swept = _swept(settings) if repeats_a_test else []
    return [_run(row, each, swept) for row, each in zip(found, settings, strict=True)]


def _settings(row: BenchRow) -> dict[str, str]:
    settings = {
        key: each for key, each in row.fields.items() if key not in {*MEASURED, *TEST_FIELDS} and each
    }
    if path := settings.get("model_filename"):
        # The folder differs between runners. This class takes both kinds of slash.
        settings["model_filename"] = PureWindowsPath(path).name
    return settings


def _swept(settings: list[dict[str, str]]) -> list[str]:
    """The settings that differ between rows. Of those that describe the model, one is enough."""
    keys = sorted({key for each in settings for key in each} - BUILD)
    differing = [key for key in keys if len({each.get(key) for each in settings}) > 1]
    model = [key for key in ("model_filename", "model_type", "size") if key in differing][:1]
    return model + [key for key in differing if key not in MODEL]


def _run(row: BenchRow, settings: dict[str, str], swept: list[str]) -> Run:
    parts = [f"{kind}{size}" for kind, size in (("pp", row.prompt), ("tg", row.generated)) if size]
    test = "+".join(parts) + (f"@d{row.depth}" if row.depth else "")
    run = Run(
        case=",".join([test, *(f"{key}={settings[key]}" for key in swept if key in settings)]),
        counts={"input_tokens": row.prompt, "output_tokens": row.generated},
        # A setting that the command leaves out is the commit's default, so none of these is a condition.
        details=settings,
    )
    if math.isfinite(row.tokens_per_s) and row.tokens_per_s > 0:
        kind = "total" if row.prompt and row.generated else "input" if row.prompt else "output"
        run.metrics = with_units({f"{kind}_tokens_per_s": row.tokens_per_s})
    else:
        run.valid, run.reason = False, "llama-bench gave no speed for this test."
    return run
