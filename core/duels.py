"""Two arms measured in rounds: where their comparison stands after each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from core.alerts.model import Policy
from core.answers import Difference, first_difference, is_deterministic
from core.fairness import unfairness
from core.jobs import Answer, Launch
from core.statistics.comparison import Comparison, Verdict, compare
from core.statistics.scale import Key

SIDES = ("base", "head")
FAILURES_ALLOWED = 1
"""A launch may fail once by chance, unless it is the arm's first."""


@dataclass(frozen=True)
class Outputs:
    state: str
    """match, differ, vary (an arm disagrees with itself) or unchecked."""
    difference: Difference | None = None


@dataclass(frozen=True)
class Standing:
    comparison: Comparison
    reasons: list[str]
    """Why the arms are incomparable."""
    outputs: Outputs


def standing(launches: Sequence[Launch], policy: Policy) -> Standing:
    base, head = sides = [[launch for launch in launches if launch.arm == arm] for arm in (0, 1)]
    rounds = sorted({launch.round for launch in launches})
    before, after = ([values_in(side, number) for number in rounds] for side in sides)
    comparison = compare(before, after, policy.tolerance, policy.gating)
    reasons = [reason for name, side in zip(SIDES, sides, strict=True) if (reason := broken(name, side))]
    reasons = reasons or unfairness(*([run for launch in side for run in launch.runs] for side in sides))
    if comparison.verdict is Verdict.INCOMPARABLE and not reasons:
        reasons = ["No case gave a gating metric in both arms."]
    if reasons:
        comparison = replace(comparison, verdict=Verdict.INCOMPARABLE, measure_on=False)
    return Standing(comparison, reasons, outputs(base, head))


def values_in(launches: Sequence[Launch], round: int) -> dict[Key, float]:
    runs = (run for launch in launches if launch.round == round for run in launch.runs if run.valid)
    return {(run.case, name): metric.value for run in runs for name, metric in run.metrics.items()}


def broken(side: str, launches: Sequence[Launch]) -> str | None:
    failures = [(launch.round, launch.failure) for launch in launches if launch.failure]
    if failures and (failures[0][0] == launches[0].round or len(failures) > FAILURES_ALLOWED):
        return f"The {side} failed ({failures[-1][1].kind}): {failures[-1][1].cause}"
    return None


def outputs(base: Sequence[Launch], head: Sequence[Launch]) -> Outputs:
    """Launches are compared only with those of the same cases, and so of the same flags and model."""
    found = []
    for cases in dict.fromkeys(tuple(launch.cases) for launch in head):
        old, new = (
            [each.answers for each in side if tuple(each.cases) == cases and each.answers]
            for side in (base, head)
        )
        if old and new:
            found.append(compare_answers(old, new))
    return min(
        found, key=lambda each: ("differ", "vary", "match").index(each.state), default=Outputs("unchecked")
    )


def compare_answers(old: Sequence[Sequence[Answer]], new: Sequence[Sequence[Answer]]) -> Outputs:
    if False in (is_deterministic(old), is_deterministic(new)):
        return Outputs("vary")
    difference = first_difference(old[-1], new[-1])
    return Outputs("differ", difference) if difference else Outputs("match")
