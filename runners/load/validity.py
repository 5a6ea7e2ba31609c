"""When a run is void, and what its reader should be warned of."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from core.load_warnings import CLIENT_BEHIND, ONE_AT_A_TIME, REUSED_PROMPTS, THIN_TAILS
from core.prose import sentence
from core.workload import Workload
from runners.load.ledger import Ledger

SATURATED = 0.95
REQUESTS_FOR = {"p90": 10, "p95": 20, "p99": 100}
TEMPLATE_TOKENS = 64
"""About the most that a chat template puts ahead of every prompt, which a cache rightly keeps."""

Metrics = Mapping[str, float]


def reason_void(ledger: Ledger, workload: Workload, metrics: Metrics) -> str | None:
    if ledger.cut_short:
        return f"{ledger.cut_short}, after {ledger.requests:,} requests."
    if metrics["error_rate"] > workload.max_error_rate:
        return f"More than {workload.max_error_rate * 100:g}% of the requests failed. {_failures(ledger)}"
    truncated = metrics.get("truncated_rate", 0)
    if not workload.ignore_eos and truncated > workload.max_truncated_rate:
        return (
            f"{truncated:.0%} of the replies were truncated at the length limit instead of stopping, and "
            f"the most allowed is {workload.max_truncated_rate * 100:g}%. Allow more output tokens."
        )
    if ledger.busy > SATURATED:
        return f"{CLIENT_BEHIND}: it used {ledger.busy:.0%} of a core. Give it more processes or cores."
    if ledger.delay_s > max(0.02, 0.1 * _shortest_wait(metrics)):
        return f"{CLIENT_BEHIND}: {_delay(ledger)}"
    return None


def warnings_for(ledger: Ledger, workload: Workload, metrics: Metrics) -> Iterator[str]:
    tallies, replies = ledger.tallies, ledger.succeeded
    if 0 < metrics["error_rate"] <= workload.max_error_rate:
        yield _failures(ledger)
    if tallies["resent"]:
        yield (
            f"{tallies['resent']:,} of the requests went twice, as the server closed a kept-alive connection "
            "without answering. Their time counts from the first try."
        )
    if ledger.delay_s > max(0.002, 0.02 * _shortest_wait(metrics)):
        yield f"The client lagged: {_delay(ledger)}"
    if off_length := tallies["longer"] + (tallies["shorter"] if workload.ignore_eos else 0):
        yield (
            f"The server ignored the output length in {off_length:,} of {replies:,} replies "
            f"(mean {metrics['output_tokens_mean']:.1f} tokens). Compare only with runs of like lengths."
        )
    if workload.stream and tallies["unstreamed"]:
        yield f"The server did not stream {tallies['unstreamed']:,} of the replies, so they have no TTFT."
    elif tallies["chunks"] and tallies["output_tokens"] > 1.1 * tallies["chunks"] + replies:
        yield (
            f"Chunks held several tokens ({tallies['output_tokens'] / tallies['chunks']:.1f} on average), so "
            "inter-token latency is the gap between chunks. TPOT is for each token."
        )
    if _served_one_at_a_time(ledger):
        yield f"The server took requests {ONE_AT_A_TIME} despite the concurrency. Give it more slots."
    if not workload.rate and ledger.requests < workload.users and not ledger.cut_short:
        yield f"{ledger.requests:,} requests cannot keep {workload.users:,} users busy. Send more."
    cached = tallies["cached_tokens"] / replies
    if workload.turns == 1 and cached - workload.prefix_tokens > TEMPLATE_TOKENS:
        yield f"The server found {cached:.0f} tokens of each prompt {REUSED_PROMPTS}, which flatters TTFT."
    if thin := [name for name, needed in REQUESTS_FOR.items() if replies < needed]:
        yield f"{THIN_TAILS} ({replies}) to trust {', '.join(thin)}: p99 needs {REQUESTS_FOR['p99']}."


def _failures(ledger: Ledger) -> str:
    commonest = ledger.errors.most_common(1)[0][0]
    cause = "most often" if len(ledger.errors) > 1 else "with"
    return sentence(f"{ledger.failed:,} of {ledger.requests:,} failed, {cause}: {commonest}")


def _shortest_wait(metrics: Metrics) -> float:
    return metrics.get("ttft_p50", metrics["e2e_p50"])


def _delay(ledger: Ledger) -> str:
    return f"it was {ledger.delay_s * 1000:.0f} ms late on average. Run it on a core that is free."


def _served_one_at_a_time(ledger: Ledger) -> bool:
    """Requests overlapped, their output never did, and they ended a whole service time apart."""
    start, first, last, _, outputs = (np.frombuffer(column) for column in ledger.columns.values())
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
