"""The one comparison of an arm with the baseline: first the work that each did, then their speed.

`paceline compare`, a pull request, the compare page and an experiment file all get their verdict here. Two
revisions are judged by every gating metric of every case. The arms of a file are judged by the geometric
means of their speeds over the cases, and by each case's errors, memory and quality.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import log, log1p, nan
from statistics import geometric_mean

from core.experiments.measurements import Measurements, unlike_conditions
from core.metrics import ENGINE_CASE, Key, Policy, describe
from core.protocol.jobs import LaunchResult
from core.protocol.limits import BrokenLimit
from core.protocol.results import (
    CLIENT_BEHIND,
    Answer,
    Pairing,
    RunResult,
    first_difference,
    is_deterministic,
)
from core.protocol.results import AnswerDifference as OutputDifference
from core.statistics.comparison import MOVED, Comparison, Difference, Expected, Verdict, compare, overall
from core.statistics.series import Ratio

THROUGHPUT = "output_tokens_per_s"
AVERAGED = ("ttft_mean", "tpot_mean", "e2e_mean", THROUGHPUT)
SPEEDS = (*AVERAGED, "cold_startup_time", "warm_startup_time")
WORK = ("error_rate", "quality")
GUARDS = (*WORK, "gpu_memory_peak", "kv_cache_capacity", "memory_growth", "gpu_memory_growth", "speed_loss")
"""What speed can be bought with. A mean over the cases would hide a loss in one, so each counts by itself."""
MEAN = "geometric mean"

Rounds = Sequence[Mapping[Key, float]]


@dataclass(frozen=True)
class Outputs:
    state: str
    """match, differ, vary (an arm disagrees with itself) or unchecked."""
    difference: OutputDifference | None = None


@dataclass(frozen=True)
class ArmComparison:
    arm: int
    verdict: Verdict
    rounds: int
    measure_on: bool
    """Whether more rounds could change the verdict, and are allowed."""
    cells: list[Difference]
    """Each case's metrics."""
    means: list[Difference]
    against: list[Difference]
    """The cells that clearly go another way than their metric's mean."""
    left_out: dict[str, str]
    """The cells that failed in either arm, with the cause. Neither arm's mean has them."""
    reasons: list[str]
    """Why the arms are incomparable."""
    outputs: Outputs
    broken_limits: Sequence[BrokenLimit] = ()
    has_own_thresholds: bool = False
    """A rule gives some series another smallest change than the project's."""
    pairings: Sequence[Pairing] = ()
    """Each way in which runs were paired with the baseline's, the commonest first."""

    @property
    def breaks_a_limit(self) -> bool:
        return any(each.is_new for each in self.broken_limits)

    def mean(self, metric: str) -> Difference | None:
        return next((each for each in self.means if each.key[1] == metric), None)

    @property
    def guards(self) -> list[Difference]:
        return [each for each in self.cells if each.key[1] in GUARDS]


def compare_arms(
    measured: Measurements, arm: int = 1, expected: Mapping[Key, Expected] | None = None
) -> ArmComparison:
    """`expected` is what an investigation looked for in these rounds."""
    definition, left_out = measured.definition, _left_out(measured, (0, arm))
    cells = [cell for cell in measured.cells() if cell not in left_out]
    base, head = measured.paired(arm)
    names = (f'"{measured.name(0)}"', f'"{measured.name(arm)}"')
    means: Sequence[Difference] = ()
    runs = (run for launch in measured.launches[arm] for run in launch.runs)
    policy = definition.policy().with_labels({run.case: run.labels for run in runs if run.labels})
    if definition.of_revisions:
        whole = compare(base, head, policy, expected=expected)
        differences = whole.differences
        # An investigation steps past launches that fail, and so does whoever shows its rounds.
        reasons = [] if expected and differences else list(dict.fromkeys(left_out.values()))
        reasons = reasons or measured.unlike_work(arm, cells) + _unlike_conditions(measured, arm, cells)
        if whole.verdict is Verdict.INCOMPARABLE:
            reasons = reasons or ["No case gave a gating metric in both arms."]
    else:
        lost_a_cell = any(
            CLIENT_BEHIND not in cause and not measured.fault(0, cell) for cell, cause in left_out.items()
        )
        whole, differences = _compare_by_means(measured, _only(base, cells), _only(head, cells), lost_a_cell)
        means, reasons = whole.differences, measured.unlike_work(arm, cells, names)
        if not means:
            reasons += list(dict.fromkeys(left_out.values())) or ["No round was measured in both arms."]
    by_metric = {each.key[1]: each for each in means}
    return ArmComparison(
        arm=arm,
        verdict=Verdict.INCOMPARABLE if reasons else whole.verdict,
        rounds=whole.rounds,
        measure_on=whole.measure_on and not reasons,
        cells=list(differences),
        means=[by_metric[metric] for metric in SPEEDS if metric in by_metric],
        against=[
            cell
            for cell in differences
            if (mean := by_metric.get(cell.key[1])) and _goes_against(cell, mean, definition.smallest_change)
        ],
        left_out=left_out,
        reasons=reasons,
        outputs=_outputs(measured.launches[0], measured.launches[arm]),
        broken_limits=_broken_limits(base, head, policy) if policy.limits else (),
        has_own_thresholds=any(rule.smallest_change for rule in policy.rules),
        pairings=_pairings(measured.runs(arm)),
    )


def compare_with_baseline(measured: Measurements) -> list[ArmComparison]:
    return [compare_arms(measured, arm) for arm in measured.arms[1:]]


def compare_fixed_rounds(
    measured: Measurements, base: Rounds, head: Rounds, gating: Sequence[str] = SPEEDS
) -> Comparison:
    return compare(base, head, replace(measured.definition.policy(), gating=frozenset(gating)), once=True)


def geometric_means(rounds: Rounds, keys: Sequence[Key]) -> list[dict[Key, float]]:
    """Taken in each round, so that the interval comes from launches. A round that lacks a cell has none."""
    by_metric = {metric: [key for key in keys if key[1] == metric] for _, metric in keys}
    return [
        {
            (MEAN, metric): geometric_mean(values[key] for key in own)
            for metric, own in by_metric.items()
            if all(values.get(key, nan) > 0 for key in own)
        }
        for values in rounds
    ]


def speed_up(difference: Difference) -> Ratio:
    """Above 1 is better, whatever the metric."""
    ratio = difference.ratio
    if describe(difference.key[1]).better == "higher":
        return ratio
    return Ratio(1 / ratio.estimate, 1 / ratio.high, 1 / ratio.low)


def _compare_by_means(
    measured: Measurements, base: Rounds, head: Rounds, lost_a_cell: bool
) -> tuple[Comparison, tuple[Difference, ...]]:
    """The means with the verdict, and the cells. Speeds and guards each have an error rate of their own."""
    speeds = compare_fixed_rounds(measured, base, head).differences
    guarded = ([{k: v for k, v in each.items() if k[1] in GUARDS} for each in side] for side in (base, head))
    guards = compare_fixed_rounds(measured, next(guarded), next(guarded), GUARDS).differences
    averaged = [each.key for each in speeds if each.gating]
    means = compare_fixed_rounds(measured, geometric_means(base, averaged), geometric_means(head, averaged))
    verdict = overall([means.verdict, *(each.verdict for each in guards), *[Verdict.SLOWER] * lost_a_cell])
    if verdict is Verdict.FASTER and any(each.seems_worse for each in guards):
        verdict = Verdict.INCONCLUSIVE
    return replace(means, verdict=verdict), (*(each for each in speeds if each.key[1] not in GUARDS), *guards)


def _pairings(runs: Sequence[RunResult]) -> list[Pairing]:
    ways = Counter((run.pairing.way, run.pairing.reason) for run in runs if run.pairing)
    return [Pairing(way=way, reason=reason) for (way, reason), _ in ways.most_common()]


def _broken_limits(base: Rounds, head: Rounds, policy: Policy) -> list[BrokenLimit]:
    found = []
    for key in sorted({key for values in head for key in values}):
        if bounds := policy.limit_of(key):
            old, new = ([values[key] for values in side if key in values] for side in (base, head))
            found.append(BrokenLimit.found(key, describe(key[1]).unit, bounds, old, new))
    return [each for each in found if each]


def _only(rounds: Rounds, cells: Sequence[str]) -> Rounds:
    wanted = {*cells, ENGINE_CASE}
    return [{key: value for key, value in values.items() if key[0] in wanted} for values in rounds]


def _left_out(measured: Measurements, arms: Sequence[int]) -> dict[str, str]:
    words = "The {} failed ({}): {}" if measured.definition.of_revisions else '"{0}" failed: {2}'
    causes = {
        cell: [
            words.format(measured.name(arm), fault.kind, fault.cause)
            for arm in arms
            if (fault := measured.fault(arm, cell))
        ]
        for cell in measured.cells()
    }
    return {cell: " ".join(found) for cell, found in causes.items() if found}


def _unlike_conditions(measured: Measurements, arm: int, cells: Sequence[str]) -> list[str]:
    """Only of revisions, since the arms of a file differ in their conditions on purpose."""
    reasons = []
    for cell in cells:
        old, new = measured.runs(0, cell), measured.runs(arm, cell)
        if old and new:
            # Of one round, since the checks are among the conditions, and end when they are decided.
            latest_first = reversed(measured.rounds[: measured.rounds_begun])
            rounds = ([measured.runs(each, cell, range(n, n + 1)) for each in (0, arm)] for n in latest_first)
            before, after = next(filter(all, rounds), (old, new))
            reasons += unlike_conditions(before[-1], after[-1])
            if measured.definition.arms[arm].patch and "patch" not in new[-1].details:
                reasons.append("The runner did not apply the head's changes. Upgrade its Paceline.")
        elif (old or new) and measured.has_tried(arm if old else 0, cell):
            reasons.append(f"{cell} has no valid run of the {'head' if old else 'base'}.")
    return list(dict.fromkeys(reasons))


def _goes_against(cell: Difference, mean: Difference, tolerance: float) -> bool:
    own, usual = log(cell.ratio.estimate), log(mean.ratio.estimate)
    return cell.verdict in MOVED and (abs(usual) < log1p(tolerance) or own * usual < 0)


def _outputs(base: Sequence[LaunchResult], head: Sequence[LaunchResult]) -> Outputs:
    """Launches are compared only with those of the same cases, and so of the same flags and model."""
    found = []
    for cases in dict.fromkeys(tuple(launch.cases) for launch in head):
        old, new = (
            [each.answers for each in side if tuple(each.cases) == cases and each.answers]
            for side in (base, head)
        )
        if old and new:
            found.append(_compare_answers(old, new))
    return min(
        found, key=lambda each: ("differ", "vary", "match").index(each.state), default=Outputs("unchecked")
    )


def _compare_answers(old: Sequence[Sequence[Answer]], new: Sequence[Sequence[Answer]]) -> Outputs:
    if False in (is_deterministic(old), is_deterministic(new)):
        return Outputs("vary")
    difference = first_difference(old[-1], new[-1])
    return Outputs("differ", difference) if difference else Outputs("match")
