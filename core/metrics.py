"""The one table of metrics: name, label, unit, good direction, and whether it decides verdicts."""

from dataclasses import dataclass
from typing import Literal

Better = Literal["lower", "higher", "neither"]


@dataclass(frozen=True)
class Metric:
    name: str
    label: str
    unit: str
    better: Better
    gating: bool = False
    """Only gating metrics decide a verdict or send mail. The rest are evidence."""


LATENCIES = {"ttft": "TTFT", "tpot": "TPOT", "itl": "inter-token latency", "e2e": "end-to-end latency"}
STATISTICS = {"mean": "mean", "p50": "median", "p90": "p90", "p95": "p95", "p99": "p99"}

_TABLE = [
    Metric("output_tokens_per_s", "output throughput", "tokens/s", "higher", gating=True),
    Metric("input_tokens_per_s", "prompt throughput", "tokens/s", "higher", gating=True),
    Metric("total_tokens_per_s", "total throughput", "tokens/s", "higher", gating=True),
    Metric("requests_per_s", "request throughput", "requests/s", "higher", gating=True),
    *(
        Metric(f"{latency}_{statistic}", f"{word} {label}", "s", "lower", statistic in ("mean", "p50"))
        for latency, label in LATENCIES.items()
        for statistic, word in STATISTICS.items()
    ),
    Metric("capacity_users", "capacity", "users", "higher", gating=True),
    Metric("capacity_per_s", "highest request rate", "requests/s", "higher", gating=True),
    Metric("goodput_per_s", "goodput", "requests/s", "higher"),
    Metric("user_tokens_per_s", "speed for each user", "tokens/s", "higher"),
    Metric("request_total_tokens_per_s", "total tokens/s for each request", "tokens/s", "higher"),
    Metric("input_tokens_mean", "mean prompt length", "tokens", "neither"),
    Metric("output_tokens_mean", "mean completion length", "tokens", "neither"),
    Metric("error_rate", "error rate", "ratio", "lower", gating=True),
    Metric("stopped_rate", "share that stopped naturally", "ratio", "neither"),
    Metric("truncated_rate", "share cut at the length limit", "ratio", "neither"),
    Metric("quality", "share of known answers right", "ratio", "higher", gating=True),
    Metric("gpu_memory_peak", "peak GPU memory", "bytes", "lower", gating=True),
    Metric("gpu_utilisation", "mean GPU utilisation", "ratio", "neither"),
    Metric("rss_peak", "peak host memory", "bytes", "lower"),
    Metric("cpu_cores", "mean CPU use", "cores", "neither"),
    Metric("energy", "GPU energy", "joules", "lower"),
    Metric("tokens_per_joule", "energy efficiency", "tokens/joule", "higher"),
    Metric("startup_time", "start-up time", "s", "lower"),
    Metric("build_time", "build time", "s", "lower"),
]
METRICS = {metric.name: metric for metric in _TABLE}


def describe(name: str, unit: str = "") -> Metric:
    """A metric that is not in the table is kept: its unit gives its direction, and it never gates."""
    if name in METRICS:
        return METRICS[name]
    if unit.endswith("/s"):
        return Metric(name, name, unit, "higher")
    return Metric(name, name, unit, "lower" if unit in ("s", "bytes", "joules") else "neither")
