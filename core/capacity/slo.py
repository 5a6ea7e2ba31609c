"""A service-level objective: limits on the metrics of a whole run, such as `ttft_p99<2s`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from math import inf
from typing import Annotated

from pydantic import AfterValidator

from core.errors import did_you_mean
from core.metrics import LATENCIES, METRICS, STATISTICS
from core.settings import seconds_in, share_in

LIMITED = [f"{name}_{statistic}" for name in LATENCIES for statistic in STATISTICS]
LIMITED += ["error_rate", "user_tokens_per_s"]
WRITTEN = re.compile(r"(\w+)\s*([<>])=?\s*(\S.*)")


@dataclass(frozen=True)
class Limit:
    metric: str
    bound: float
    written: str

    @property
    def bounds_queue(self) -> bool:
        """Whether time spent waiting for a slot counts against it."""
        return self.metric.startswith(("ttft", "e2e"))

    def value(self, metrics: Mapping[str, float]) -> float | None:
        """A reply that was not streamed gave its first token with its last."""
        return metrics.get(self.metric, metrics.get(self.metric.replace("ttft", "e2e")))

    def strain(self, metrics: Mapping[str, float]) -> float:
        """Above 1 the limit is missed, as it is where its metric was not measured."""
        value = self.value(metrics)
        if value is None:
            return inf
        over, under = (self.bound, value) if METRICS[self.metric].better == "higher" else (value, self.bound)
        return over / under if under else inf if over else 0.0


def parse_limits(written: str) -> list[Limit]:
    return [_limit(part.strip()) for part in written.lower().split(",")]


def missed(slo: str, metrics: Mapping[str, float]) -> list[Limit]:
    """The worst comes first."""
    over = [limit for limit in parse_limits(slo) if limit.strain(metrics) > 1]
    return sorted(over, key=lambda limit: -limit.strain(metrics))


def _limit(written: str) -> Limit:
    match = WRITTEN.fullmatch(written)
    if not match:
        raise ValueError(f'"{written}" is not a limit. Write it like "ttft_p99<2s,tpot_mean<50ms"')
    name, sign, amount = match.groups()
    name = f"{name}_p99" if name in LATENCIES else name
    if name not in LIMITED:
        raise ValueError(f'an SLO cannot limit "{name}". {did_you_mean(name, LIMITED)}')
    metric = METRICS[name]
    if sign != (wanted := "<" if metric.better == "lower" else ">"):
        raise ValueError(f'{metric.better} is better for {name}, so write "{name}{wanted}{amount}"')
    return Limit(name, _bound(amount, metric.unit), f"{name}{sign}{amount}")


def _bound(amount: str, unit: str) -> float:
    if unit == "ratio":
        return share_in(amount)
    if unit == "s" and not amount[-1].isalpha():
        raise ValueError(f'"{amount}" needs a unit. Write it like {amount}s or {amount}ms')
    if unit != "s" and not re.fullmatch(r"\d+\.?\d*", amount):
        raise ValueError(f'"{amount}" is not a number of tokens a second. Write it like 20')
    if not (bound := seconds_in(amount) if unit == "s" else float(amount)):
        raise ValueError(f"a limit of {amount} means nothing. Give one above zero")
    return bound


def _checked(written: str) -> str:
    parse_limits(written)
    return written


Slo = Annotated[str, AfterValidator(_checked)]
