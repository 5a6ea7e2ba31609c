"""One step of a capacity search: the workload that it sends, and how its run is judged."""

from collections.abc import Sequence
from math import ceil

from core.capacity.search import bracket
from core.capacity.slo import missed, parse_limits
from core.cases import Case
from core.load_warnings import CLIENT_BEHIND
from core.results import Level, Run, with_units

REQUESTS_FOR_EACH_USER = 4
CYCLES_IN_A_RUN = 3
FEWEST_ARRIVALS = 8
ARRIVALS_FOR_A_TAIL = 100
LIMITS_IN_A_RUN = 20
"""A rate 5% above the server's builds a queue of one limit's length in twenty times that limit."""
LONGEST_RUN_S = 600
QUEUEING = "Requests queued for ten times as long as a reply takes, which this SLO does not limit."
PEAKS = ("gpu_memory_peak", "rss_peak")


def workload_at(case: Case, load: float, levels: Sequence[Level]) -> Case:
    """The check of the answer runs twice as long, and so do the levels after a check that failed."""
    length = 1 if len({load, *(level.load for level in levels)}) > len(levels) else 2
    if case.rate:
        arrivals = max(ceil(load * _seconds_at_a_rate(case, load, levels, length)), FEWEST_ARRIVALS)
        requests = length * max(arrivals * case.turns, case.requests or 0)
        return case.model_copy(update={"rate": load, "requests": requests, "duration": None})
    users, cycle_s = int(load), _cycle_s(case, load, levels)
    # Users who joined faster than they will later return would build a queue that the steady state lacks.
    ramp_up = cycle_s if levels and case.ramp_up is None else case.ramp_up
    case = case.model_copy(update={"concurrency": users, "ramp_up": ramp_up})
    if case.duration:
        duration = length * max(case.duration, CYCLES_IN_A_RUN * max(cycle_s, ramp_up or 0))
        return case.model_copy(update={"requests": None, "duration": duration})
    requests = length * max(users * max(REQUESTS_FOR_EACH_USER, case.turns), case.requests or 0)
    return case.model_copy(update={"requests": requests})


def _cycle_s(case: Case, load: float, levels: Sequence[Level]) -> float:
    """A low guess at the time between a user's requests. It rises with the load, at most in proportion."""
    cycles = [(each.load, case.think_time + each.metrics["e2e_p50"]) for each in levels if each.metrics]
    return max([case.think_time, *(seconds * min(1, load / other) for other, seconds in cycles)])


def _seconds_at_a_rate(case: Case, load: float, levels: Sequence[Level], length: int) -> float:
    waits = [limit.bound for limit in parse_limits(case.capacity or "") if limit.bounds_queue]
    seconds = case.duration or min(LONGEST_RUN_S, LIMITS_IN_A_RUN * max([*waits, _unloaded_reply_s(levels)]))
    # While the rate still grows fourfold, a glance tells enough, and leaves a shorter queue to drain.
    growing = length == 1 and not any(level.missed for level in levels)
    if growing:
        return seconds / 4
    return case.duration or min(LONGEST_RUN_S, max(seconds, ARRIVALS_FOR_A_TAIL / load))


def _unloaded_reply_s(levels: Sequence[Level]) -> float:
    return min((level.metrics["e2e_p50"] for level in levels if level.metrics), default=0)


def judge(case: Case, load: float, run: Run, levels: Sequence[Level]) -> Level:
    slo, metrics = case.capacity or "", {name: each.value for name, each in run.metrics.items()}
    reasons = [limit.written for limit in missed(slo, metrics)] if metrics else []
    # A late client only adds to the latencies, so an SLO that was kept regardless was kept.
    if not run.valid and (reasons or not (run.reason or "").startswith(CLIENT_BEHIND)):
        reasons.insert(0, run.reason or "The run is void.")
    if not reasons and levels and not any(limit.bounds_queue for limit in parse_limits(slo)):
        reasons = [QUEUEING] if metrics.get("ttft_p50", 0) > 10 * _unloaded_reply_s(levels) else []
    return Level(load=load, missed=reasons, metrics=metrics, requests=run.counts.get("requests", 0))


def capacity_metric(case: Case) -> str:
    return "capacity_per_s" if case.rate else "capacity_users"


def conclude(name: str, case: Case, levels: Sequence[Level], runs: Sequence[Run]) -> Run:
    """The search as one run. Latencies stay in its levels, since each search ends at another load."""
    found = bracket(levels)
    chosen = found.kept or levels[0]
    source = next(run for level, run in zip(levels, runs, strict=True) if level is chosen)
    numbers = {peak: chosen.metrics[peak] for peak in PEAKS if peak in chosen.metrics}
    limited_by_client = bool(found.missed and found.missed.missed[0].startswith(CLIENT_BEHIND))
    warnings = [*source.warnings]
    if limited_by_client:
        warnings.append("The client, not the server, ended the search. The capacity may be higher.")
    # The first level is the same in every search, so its conditions are too.
    conditions = runs[0].conditions | {"capacity": case.capacity or ""}
    result = {"metrics": with_units(numbers | {capacity_metric(case): found.load}), "levels": list(levels)}
    measured = any(level.metrics for level in levels)
    state = {"valid": measured, "reason": None if measured else source.reason, "warnings": warnings}
    return source.model_copy(update={"case": name, "conditions": conditions, **result, **state})
