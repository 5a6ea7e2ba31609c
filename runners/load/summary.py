"""From a ledger to a run: counts, metrics, distributions and conditions."""

import json
from collections.abc import Sequence
from hashlib import sha256

import numpy as np
from numpy.typing import NDArray

from core.results import Histogram, Run, with_units
from core.workload import Workload, parse_slo
from runners.load.ledger import Ledger
from runners.load.validity import reason_void, warnings_for
from runners.workloads.plan import Plan

VERSION = "1"
"""Raise it only when the same workload on the same server would give other numbers."""

PERCENTILES = (50, 90, 95, 99)
BINS = 30
NOT_THE_LOAD = {
    "dataset",
    "headers",
    "slo",
    "max_error_rate",
    "max_truncated_rate",
    "stall_timeout",
    "processes",
}

Floats = NDArray[np.floating]


def summarise(ledger: Ledger, plan: Plan, case: str, warnings: Sequence[str] = ()) -> Run:
    """Needs one success. It sorts the ledger's gaps in place, since a copy would double the memory."""
    workload = plan.workload
    start, first, last, inputs, outputs = (np.frombuffer(column) for column in ledger.columns.values())
    with np.errstate(divide="ignore", invalid="ignore"):
        # Output that came in one chunk has no pace to measure.
        tpot = np.where((outputs > 1) & (last > first), (last - first) / (outputs - 1), np.nan)
        latencies = {"ttft": first - start, "tpot": tpot, "e2e": last - start}
        speeds = {
            "user_tokens_per_s": 1 / tpot,
            "request_total_tokens_per_s": (inputs + outputs) / (last - start),
        }
    samples = {name: np.sort(_finite(values)) for name, values in latencies.items()}
    samples["itl"] = np.frombuffer(ledger.gaps, dtype=np.float32)
    samples["itl"].sort()
    samples = {name: values for name, values in samples.items() if len(values)}

    seconds = max(ledger.ended - ledger.began, 1e-9)
    numbers = {
        "output_tokens_per_s": outputs.sum() / seconds,
        "total_tokens_per_s": (inputs.sum() + outputs.sum()) / seconds,
        "requests_per_s": ledger.succeeded / seconds,
        "input_tokens_mean": inputs.mean(),
        "output_tokens_mean": outputs.mean(),
        "error_rate": ledger.failed / ledger.requests,
    }
    if ledger.tallies["stopped"] or ledger.tallies["truncated"]:
        numbers |= {f"{end}_rate": ledger.tallies[end] / ledger.succeeded for end in ("stopped", "truncated")}
    for name, ordered in samples.items():
        numbers[f"{name}_mean"] = ordered.mean(dtype=np.float64)
        numbers |= {f"{name}_p{rank}": _percentile(ordered, rank) for rank in PERCENTILES}
    numbers |= {name: kept.mean() for name, values in speeds.items() if len(kept := _finite(values))}
    if workload.slo:
        # With no TTFT of its own, a reply's first token came with its last.
        judged = latencies | {"ttft": np.fmin(latencies["ttft"], latencies["e2e"])}
        missed = np.any([judged[name] > limit for name, limit in parse_slo(workload.slo).items()], axis=0)
        numbers["goodput_per_s"] = np.count_nonzero(~missed) / seconds

    metrics = {name: float(number) for name, number in numbers.items()}
    samples |= {"input_tokens": np.sort(inputs), "output_tokens": np.sort(outputs)}
    reason = reason_void(ledger, workload, metrics)
    return Run(
        case=case,
        valid=reason is None,
        reason=reason,
        warnings=[*warnings_for(ledger, workload, metrics), *warnings, *plan.warnings],
        counts={
            "requests": ledger.requests,
            "failed": ledger.failed,
            "input_tokens": int(inputs.sum()),
            "output_tokens": int(outputs.sum()),
            **{
                name: ledger.tallies[name] for name in ("unfinished", "cached_tokens") if ledger.tallies[name]
            },
        },
        metrics=with_units(metrics),
        distributions={name: histogram(ordered) for name, ordered in samples.items()},
        conditions={"workload": describe_workload(plan), "load_generator": VERSION},
        details={"client_processes": str(ledger.tallies["processes"] or 1)},
    )


def _finite(values: Floats) -> Floats:
    return values[np.isfinite(values)]


def _percentile(ordered: Floats, rank: int) -> float:
    """Linear interpolation, as in NumPy and vLLM."""
    below, part = divmod(rank / 100 * (len(ordered) - 1), 1)
    low, high = float(ordered[int(below)]), float(ordered[min(int(below) + 1, len(ordered) - 1)])
    return low + part * (high - low)


def histogram(ordered: Floats) -> Histogram:
    """Even bins over the bulk of the values. A far tail at either end gets one wide bin."""
    lowest, highest = float(ordered[0]), float(ordered[-1])
    low, high = _percentile(ordered, 1), _percentile(ordered, 99)
    if lowest == highest:
        return Histogram(edges=[lowest, highest], counts=[len(ordered)])
    if highest - lowest <= 2 * (high - low) or low == high:
        low, high = lowest, highest
    bins = min(BINS, max(5, round(2 * len(ordered) ** 0.5)))
    inner = {float(f"{edge:.6g}") for edge in np.linspace(low, high, bins + 1) if lowest < edge < highest}
    edges = [lowest, *sorted(edge for edge in inner if lowest < edge < highest), highest]
    splits = np.searchsorted(ordered, np.array(edges[1:-1], dtype=ordered.dtype))
    return Histogram(edges=edges, counts=np.diff([0, *splits, len(ordered)]).tolist())


def describe_workload(plan: Plan) -> str:
    """Only what differs from the defaults, so that a new setting does not make old runs incomparable."""
    keys = set(Workload.model_fields) - NOT_THE_LOAD
    settings = plan.workload.model_dump(mode="json", include=keys, exclude_defaults=True)
    if plan.selection:
        settings["dataset"] = f"sha256:{plan.selection.digest}"
    if plan.workload.headers:  # Their values may be secret.
        settings["headers"] = sorted(name.lower() for name in plan.workload.headers)
    if len(body := json.dumps(settings.get("extra_body"), sort_keys=True)) > 200:
        settings["extra_body"] = f"sha256:{sha256(body.encode()).hexdigest()[:16]}"
    written = {
        key: value if isinstance(value, str) else json.dumps(value, sort_keys=True, separators=(",", ":"))
        for key, value in sorted(settings.items())
    }
    return " ".join(f"{key}={value}" for key, value in written.items()) or "defaults"
