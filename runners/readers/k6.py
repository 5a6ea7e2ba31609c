"""k6's end-of-test summary: flat from `--summary-export`, or under `values` from `handleSummary`."""

import math
import re
from collections.abc import Iterator
from typing import Any

from core.metrics import METRICS, STATISTICS
from core.results import Run, Value
from runners.readers.saved import Saved

# The flat shape does not say what a metric holds, so k6's own are known by name.
TIMES = re.compile(r"(http_req_\w+|(iteration|group|grpc_req|ws_session)_duration|ws_(connecting|ping))$")
STATISTIC_NAMES = {"avg": "mean", "med": "p50"}
COUNTS = {
    "http_reqs": "requests",
    "llamacpp_prompt_tokens_total_counter": "input_tokens",
    "llamacpp_completion_tokens_total_counter": "output_tokens",
}
# The `llamacpp_` metrics come from the k6 script in llama.cpp's repository.
NAMES = {
    **{f"http_req_duration_{statistic}": f"e2e_{statistic}" for statistic in STATISTICS},
    **{f"llamacpp_emit_first_token_second_{statistic}": f"ttft_{statistic}" for statistic in STATISTICS},
    **{f"{metric}_per_s": f"{count}_per_s" for metric, count in COUNTS.items()},
    "http_req_failed": "error_rate",
    "llamacpp_tokens_second_mean": "request_total_tokens_per_s",
    "llamacpp_prompt_tokens_mean": "input_tokens_mean",
    "llamacpp_completion_tokens_mean": "output_tokens_mean",
    "llamacpp_completions_truncated_rate": "truncated_rate",
    "llamacpp_completions_stop_rate": "stopped_rate",
}


def read(saved: Saved) -> list[Run]:
    return [_run(each["metrics"]) for each in saved.objects if _is_summary(each)]


def _is_summary(document: dict[str, Any]) -> bool:
    metrics = document.get("metrics")
    return isinstance(metrics, dict) and not {"http_reqs", "iterations", "data_sent"}.isdisjoint(metrics)


def _run(metrics: dict[str, dict[str, Any]]) -> Run:
    run = Run(case="k6")
    for name, metric in metrics.items():
        values = _numbers(metric.get("values", metric))
        for full_name, value, unit in _series(name, values, metric.get("contains")):
            if known := NAMES.get(full_name):
                full_name, unit = known, METRICS[known].unit
            run.metrics[full_name] = Value(value=value, unit=unit)
        if name in COUNTS and "count" in values:
            run.counts[COUNTS[name]] = round(values["count"])
        if name == "http_req_failed" and "passes" in values:
            # A rate's `passes` counts its true samples, which here are the failures.
            run.counts["failed"] = round(values["passes"])
        run.warnings += [f"k6's threshold {limit} on {name} was crossed." for limit in _crossed(metric)]
    if run.counts.get("requests", 1) == run.counts.get("failed"):
        run.valid, run.reason = False, "Every request of k6 failed."
    return run


def _numbers(values: dict[str, Any]) -> dict[str, float]:
    numbers = {key: float(each) for key, each in values.items() if key != "thresholds" and each is not None}
    return {key: number for key, number in numbers.items() if math.isfinite(number)}


def _series(name: str, values: dict[str, float], contains: str | None) -> Iterator[tuple[str, float, str]]:
    """Names, values and units, by the metric's kind: rate, counter, gauge or trend."""
    plain = name.partition("{")[0]
    is_time = contains == "time" or TIMES.match(plain) or plain.endswith("_ms")
    is_data = contains == "data" or plain in ("data_sent", "data_received")
    factor, unit = (1e-3, "s") if is_time else (1, "bytes" if is_data else "")
    if "passes" in values:
        if (share := values.get("rate", values.get("value"))) is not None:
            yield name, share, "ratio"
    elif "rate" in values:
        # More errors a second is not better, so only k6's own counters get a unit, and with it a direction.
        rate_unit = "bytes/s" if is_data else "iterations/s" if plain == "iterations" else ""
        yield f"{name}_per_s", values["rate"], rate_unit
    elif "value" in values:
        yield name, values["value"] * factor, unit
    else:
        for statistic, value in values.items():
            suffix = STATISTIC_NAMES.get(statistic, re.sub(r"[()]", "", statistic))
            yield (
                (f"{name}_count", value, "")
                if suffix == "count"
                else (f"{name}_{suffix}", value * factor, unit)
            )


def _crossed(metric: dict[str, Any]) -> list[str]:
    """The flat shape marks a crossed threshold with `true`, the nested one with `{"ok": false}`."""
    thresholds = metric.get("thresholds") or {}
    return [limit for limit, state in thresholds.items() if state in (True, {"ok": False})]
