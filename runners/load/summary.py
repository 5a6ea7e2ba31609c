"""From the log of requests to a run: counts, metrics, distributions, warnings, and whether it is void."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from hashlib import sha256

import numpy as np
from numpy.typing import NDArray

from core.config.workload import FILE_KEYS, Workload, names_a_file, parse_slo
from core.protocol.results import (
    CLIENT_BEHIND,
    ONE_AT_A_TIME,
    REUSED_PROMPTS,
    THIN_TAILS,
    Histogram,
    RunResult,
    with_units,
)
from core.text import sentence
from runners.load.request_log import TEMPLATE_TOKENS, RequestLog
from runners.workloads.images import ImageFiles
from runners.workloads.plan import Plan

VERSION = "2"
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

SATURATED = 0.95
REQUESTS_FOR = {"p90": 10, "p95": 20, "p99": 100}

Metrics = Mapping[str, float]


def summarise(request_log: RequestLog, plan: Plan, case: str, warnings: Sequence[str] = ()) -> RunResult:
    """Needs one success. It sorts the log's gaps in place, since a copy would double the memory."""
    workload = plan.workload
    *_, inputs, outputs, early = map(np.frombuffer, request_log.columns.values())
    seconds, latencies = max(request_log.ended - request_log.began, 1e-9), _latencies(request_log)
    with np.errstate(divide="ignore", invalid="ignore"):
        rest = _finite_mean("user_tokens_per_s", 1 / latencies["tpot"])
        rest |= _finite_mean("request_total_tokens_per_s", (inputs + outputs) / latencies["e2e"])
        if workload.slo:
            rest["goodput_per_s"] = _within_slo(workload.slo, latencies, outputs, early) / seconds
    samples = {name: np.sort(_finite(latencies.pop(name))) for name in list(latencies)}
    samples["itl"] = np.frombuffer(request_log.gaps, dtype=np.float32)
    samples["itl"].sort()
    samples = {name: values for name, values in samples.items() if len(values)}

    numbers = {
        "output_tokens_per_s": outputs.sum() / seconds,
        "total_tokens_per_s": (inputs.sum() + outputs.sum()) / seconds,
        "requests_per_s": request_log.succeeded / seconds,
        "input_tokens_mean": inputs.mean(),
        "output_tokens_mean": outputs.mean(),
        "error_rate": request_log.failed / request_log.requests,
    }
    if request_log.tallies["stopped"] or request_log.tallies["truncated"]:
        numbers |= {
            f"{end}_rate": request_log.tallies[end] / request_log.succeeded
            for end in ("stopped", "truncated")
        }
    for name, ordered in samples.items():
        numbers[f"{name}_mean"] = ordered.mean(dtype=np.float64)
        numbers |= {f"{name}_p{rank}": _percentile(ordered, rank) for rank in PERCENTILES}
    numbers |= rest
    if all(load.pools for load in workload.loads()):
        numbers["input_tokens_per_s"] = numbers.pop("total_tokens_per_s")
        del numbers["output_tokens_per_s"], numbers["output_tokens_mean"]
    if plan.trace:
        numbers["cacheable_rate"] = request_log.tallies["cacheable_tokens"] / inputs.sum()
    if request_log.send_delays:
        delays = np.sort(np.frombuffer(request_log.send_delays, dtype=np.float32))
        numbers["send_delay_p99"] = max(0.0, _percentile(delays, 99))

    metrics = {name: float(number) for name, number in numbers.items()}
    samples |= {"input_tokens": np.sort(inputs), "output_tokens": np.sort(outputs)}
    reason = reason_void(request_log, workload, metrics)
    return RunResult(
        case=case,
        labels=workload.labels(),
        valid=reason is None,
        reason=reason,
        warnings=[*warnings_for(request_log, workload, metrics), *warnings, *plan.warnings],
        counts={
            "requests": request_log.requests,
            "failed": request_log.failed,
            "input_tokens": int(inputs.sum()),
            "output_tokens": int(outputs.sum()),
            **{
                name: request_log.tallies[name]
                for name in ("unfinished", "cached_tokens", "held_back", "draft_tokens", "accepted_tokens")
                if request_log.tallies[name]
            },
            # Only here does it matter that the server said "none" instead of nothing.
            **(
                {"cached_tokens": request_log.tallies["cached_tokens"]}
                if workload.shares_prefixes and request_log.tallies["told_of_cache"]
                else {}
            ),
        },
        metrics=with_units(metrics),
        distributions={name: histogram(ordered) for name, ordered in samples.items()},
        conditions={"workload": describe_workload(plan), "load_generator": VERSION},
        details={"client_processes": str(request_log.tallies["processes"] or 1)}
        | ({"trace": plan.trace.description} if plan.trace else {}),
    )


def summarise_parts(whole: RunResult, request_log: RequestLog, plan: Plan) -> list[RunResult]:
    """Of a mix. The parts ran side by side, so they share their time, and one that is void voids them all."""
    runs = []
    for name, part in plan.parts.items():
        own = request_log.parts.get(name) or RequestLog()
        own = replace(own, began=request_log.began, ended=request_log.ended)
        if own.succeeded:
            run = summarise(own, part, f"{whole.case}/{name}")
        else:
            reason = _failures(own) if own.failed else "It got no request. Send more, or raise its weight."
            run = RunResult(case=f"{whole.case}/{name}", valid=False, reason=reason)
        if whole.valid and not run.valid:
            whole.valid, whole.reason = False, f'In the part "{name}": {run.reason}'
        run.labels = part.workload.labels() | {"part": name}
        runs.append(run)
    for run in runs:
        run.valid, run.reason = whole.valid, run.reason or whole.reason
        run.conditions, run.details = dict(whole.conditions), dict(whole.details)
    return runs


def medians_of(request_log: RequestLog) -> dict[str, float]:
    """Of each latency that the log has, by the metric's name."""
    samples = _latencies(request_log) | {"itl": np.frombuffer(request_log.gaps, dtype=np.float32)}
    finite = {name: _finite(values) for name, values in samples.items()}
    return {f"{name}_p50": _percentile(np.sort(values), 50) for name, values in finite.items() if len(values)}


def _latencies(request_log: RequestLog) -> dict[str, Floats]:
    """Of each request. Output that came in one chunk has no pace to measure."""
    start, first, last, _, outputs, early = map(np.frombuffer, request_log.columns.values())
    with np.errstate(divide="ignore", invalid="ignore"):
        paced = outputs - early - 1
        tpot = np.where((paced > 0) & (last > first), (last - first) / paced, np.nan)
    del paced  # A million requests take 8 MB in each of these.
    return {"ttft": first - start, "tpot": tpot, "e2e": last - start}


def _finite_mean(name: str, values: Floats) -> dict[str, float]:
    return {name: float(kept.mean())} if len(kept := _finite(values)) else {}


def _within_slo(slo: str, latencies: Mapping[str, Floats], outputs: Floats, early: Floats) -> int:
    ttft, tpot, e2e = (latencies[name] for name in ("ttft", "tpot", "e2e"))
    # With no TTFT of its own, a reply's first token came with its last. Where the stream hid the pace, only
    # the whole reply's time can prove that it kept a limit.
    judged = {
        "ttft": np.fmin(ttft, e2e),
        "tpot": np.where(np.isnan(tpot) & (early > 0), e2e / outputs, tpot),
        "e2e": e2e,
    }
    missed = np.any([judged[name] > limit for name, limit in parse_slo(slo).items()], axis=0)
    return int(np.count_nonzero(~missed))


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
    if plan.trace:
        settings["trace"] = f"sha256:{plan.trace.digest}"
    if isinstance(plan.images, ImageFiles):
        settings["image_files"] = f"sha256:{plan.images.digest}"
    for key in ("json_schema", "tools"):
        if names_a_file(key, settings.get(key)) and plan.structured:
            settings[key] = _digest(json.dumps(plan.structured))
    if plan.parts:
        weights = {name: weight for name, (weight, _) in plan.workload.parts().items()}
        own = {name: f"{weights[name]:g} {describe_workload(part)}" for name, part in plan.parts.items()}
        settings = {key: value for key, value in settings.items() if key not in FILE_KEYS}
        settings["mix"] = f"{'+'.join(own)}:{_digest(json.dumps(own))}"
    if plan.workload.headers:  # Their values may be secret.
        settings["headers"] = sorted(name.lower() for name in plan.workload.headers)
    if len(body := json.dumps(settings.get("extra_body"), sort_keys=True)) > 200:
        settings["extra_body"] = _digest(body)
    written = {
        key: value if isinstance(value, str) else json.dumps(value, sort_keys=True, separators=(",", ":"))
        for key, value in sorted(settings.items())
    }
    return " ".join(f"{key}={value}" for key, value in written.items()) or "defaults"


def _digest(text: str) -> str:
    return f"sha256:{sha256(text.encode()).hexdigest()[:16]}"


def reason_void(request_log: RequestLog, workload: Workload, metrics: Metrics) -> str | None:
    if request_log.cut_short:
        return f"{request_log.cut_short}, after {request_log.requests:,} requests."
    if metrics["error_rate"] > workload.max_error_rate:
        return (
            f"More than {workload.max_error_rate * 100:g}% of the requests failed. {_failures(request_log)}"
        )
    truncated = metrics.get("truncated_rate", 0)
    if not workload.ignore_eos and truncated > workload.max_truncated_rate:
        return (
            f"{truncated:.0%} of the replies were truncated at the length limit instead of stopping, and "
            f"the most allowed is {workload.max_truncated_rate * 100:g}%. Allow more output tokens."
        )
    if request_log.busy > SATURATED:
        return f"{CLIENT_BEHIND}: it used {request_log.busy:.0%} of a core. Give it more processes or cores."
    if request_log.delay_s > max(0.02, 0.1 * _shortest_wait(metrics)):
        return f"{CLIENT_BEHIND}: {_delay(request_log)}"
    return None


def warnings_for(request_log: RequestLog, workload: Workload, metrics: Metrics) -> Iterator[str]:
    tallies, replies = request_log.tallies, request_log.succeeded
    sent = tallies["output_tokens"] - tallies["hidden_tokens"]
    if 0 < metrics["error_rate"] <= workload.max_error_rate:
        yield _failures(request_log)
    if tallies["resent"]:
        yield (
            f"{tallies['resent']:,} of the requests went twice, as the server closed a kept-alive connection "
            "without answering. Their time counts from the first try."
        )
    if request_log.delay_s > max(0.002, 0.02 * _shortest_wait(metrics)):
        yield f"The client lagged: {_delay(request_log)}"
    if off_length := tallies["longer"] + (tallies["shorter"] if workload.ignore_eos else 0):
        yield (
            f"The server ignored the output length in {off_length:,} of {replies:,} replies "
            f"(mean {metrics['output_tokens_mean']:.1f} tokens). Compare only with runs of like lengths."
        )
    if workload.stream and tallies["unstreamed"]:
        yield f"The server did not stream {tallies['unstreamed']:,} of the replies, so they have no TTFT."
    elif tallies["chunks"] and sent > 1.1 * tallies["chunks"] + replies:
        yield (
            f"Chunks held several tokens ({sent / tallies['chunks']:.1f} on average), so "
            "inter-token latency is the gap between chunks. TPOT is for each token."
        )
    if tallies["bunched"] > replies / 2:
        yield (
            f"Tokens arrived bunched in {tallies['bunched']:,} of {replies:,} replies, as behind a buffering "
            "proxy. TTFT and inter-token latency then show the bunches, and TPOT starts after the first."
        )
    if tallies["hidden_tokens"]:
        yield "The server counted reasoning that it did not send. TTFT includes it, and TPOT leaves it out."
    if not workload.pools and _served_one_at_a_time(request_log):
        yield f"The server took requests {ONE_AT_A_TIME} despite the concurrency. Give it more slots."
    if not workload.is_timed and request_log.requests < workload.users and not request_log.cut_short:
        yield f"{request_log.requests:,} requests cannot keep {workload.users:,} users busy. Send more."
    cached = tallies["cached_tokens"] / replies
    if (
        workload.turns == 1
        and not (workload.trace or workload.mix or workload.tools)
        and cached - workload.prefix_tokens > TEMPLATE_TOKENS
    ):
        yield f"The server found {cached:.0f} tokens of each prompt {REUSED_PROMPTS}, which flatters TTFT."
    if tallies["held_back"] and workload.is_timed:
        yield f"{tallies['held_back']:,} turns left after their time, since the reply before them was late."
    if thin := [name for name, needed in REQUESTS_FOR.items() if replies < needed]:
        yield f"{THIN_TAILS} ({replies}) to trust {', '.join(thin)}: p99 needs {REQUESTS_FOR['p99']}."


def _failures(request_log: RequestLog) -> str:
    commonest = request_log.errors.most_common(1)[0][0]
    cause = "most often" if len(request_log.errors) > 1 else "with"
    return sentence(f"{request_log.failed:,} of {request_log.requests:,} failed, {cause}: {commonest}")


def _shortest_wait(metrics: Metrics) -> float:
    return metrics.get("ttft_p50", metrics["e2e_p50"])


def _delay(request_log: RequestLog) -> str:
    return f"it was {request_log.delay_s * 1000:.0f} ms late on average. Run it on a core that is free."


def _served_one_at_a_time(request_log: RequestLog) -> bool:
    """Requests overlapped, their output never did, and they ended a whole service time apart."""
    start, first, last, _, outputs, _ = map(np.frombuffer, request_log.columns.values())
    if len(start) < 3 or _overlap(start, last) < 1.4:
        return False
    writing = last > first
    if _overlap(first[writing], last[writing]) > 1.1 if writing.any() else np.ptp(outputs) > 0:
        return False
    return bool(np.median(np.diff(np.sort(last))) > 0.7 * np.min(last - start))


def _overlap(starts: NDArray[np.float64], ends: NDArray[np.float64]) -> float:
    """How many of these spans were open at once, on average, while any was."""
    order = np.argsort(starts)
    starts, ends = starts[order], ends[order]
    reached = np.maximum.accumulate(np.concatenate([starts[:1], ends[:-1]]))
    covered = np.maximum(0, ends - np.maximum(starts, reached)).sum()
    return float((ends - starts).sum() / covered) if covered else 0.0
