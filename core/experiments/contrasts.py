"""One arm against the baseline: each cell's ratios, their geometric means, and the cells that disagree."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import log, log1p, nan
from statistics import geometric_mean

from core.duels import Outputs, outputs
from core.experiments.evidence import Evidence
from core.metrics import describe
from core.statistics.comparison import Comparison, Difference, Verdict, compare
from core.statistics.scale import Key, Ratio

THROUGHPUT = "output_tokens_per_s"
AVERAGED = ("ttft_mean", "tpot_mean", "e2e_mean", THROUGHPUT)
MEAN = "geometric mean"
MOVED = (Verdict.SLOWER, Verdict.FASTER)

Rounds = Sequence[Mapping[Key, float]]


@dataclass(frozen=True)
class Contrast:
    arm: int
    verdict: Verdict
    means: list[Difference]
    cells: list[Difference]
    against: list[Difference]
    """The cells that clearly go another way than their metric's mean."""
    left_out: dict[str, str]
    """The cells that failed in either arm, with the cause. Neither arm's mean has them."""
    reasons: list[str]
    """Why the arms are incomparable."""
    outputs: Outputs

    def mean(self, metric: str) -> Difference | None:
        return next((each for each in self.means if each.key[1] == metric), None)


def contrast(evidence: Evidence, arm: int, also: Sequence[str] = ()) -> Contrast:
    """`also` names metrics to compare in each cell that have no say in the verdict."""
    left_out = _left_out(evidence, (0, arm))
    cells = [cell for cell in evidence.cells() if cell not in left_out]
    wanted = {(cell, metric) for cell in cells for metric in (*AVERAGED, *also)}
    base, head = ([_only(values, wanted) for values in evidence.values(side)] for side in (0, arm))
    by_cell = compare_rounds(evidence, base, head).differences
    averaged = [each.key for each in by_cell if each.key[1] in AVERAGED]
    overall = compare_rounds(evidence, geometric_means(base, averaged), geometric_means(head, averaged))
    names = (f'"{evidence.name(0)}"', f'"{evidence.name(arm)}"')
    reasons = evidence.unlike_work(arm, cells, names)
    if not overall.differences:
        reasons += list(dict.fromkeys(left_out.values())) or ["No round was measured in both arms."]
    means = {each.key[1]: each for each in overall.differences}
    tolerance = evidence.definition.smallest_change
    return Contrast(
        arm=arm,
        verdict=Verdict.INCOMPARABLE if reasons else overall.verdict,
        means=[means[metric] for metric in AVERAGED if metric in means],
        cells=list(by_cell),
        against=[c for c in by_cell if c.key[1] in means and _goes_against(c, means[c.key[1]], tolerance)],
        left_out=left_out,
        reasons=reasons,
        outputs=outputs(evidence.launches[0], evidence.launches[arm]),
    )


def contrasts(evidence: Evidence, also: Sequence[str] = ()) -> list[Contrast]:
    return [contrast(evidence, arm, also) for arm in evidence.arms[1:]]


def compare_rounds(evidence: Evidence, base: Rounds, head: Rounds) -> Comparison:
    return compare(base, head, evidence.definition.smallest_change, AVERAGED, once=True)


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


def overall_verdict(verdicts: Iterable[Verdict]) -> Verdict:
    found = set(verdicts)
    if Verdict.INCOMPARABLE in found or not found:
        return Verdict.INCOMPARABLE
    if moved := found - {Verdict.SAME, Verdict.INCONCLUSIVE}:
        return moved.pop() if len(moved) == 1 else Verdict.MIXED
    return Verdict.INCONCLUSIVE if Verdict.INCONCLUSIVE in found else Verdict.SAME


def _only(values: Mapping[Key, float], wanted: set[Key]) -> dict[Key, float]:
    return {key: value for key, value in values.items() if key in wanted}


def _left_out(evidence: Evidence, arms: Sequence[int]) -> dict[str, str]:
    causes = {
        cell: [
            f'"{evidence.name(arm)}" failed: {f.cause}' for arm in arms if (f := evidence.fault(arm, cell))
        ]
        for cell in evidence.cells()
    }
    return {cell: " ".join(found) for cell, found in causes.items() if found}


def _goes_against(cell: Difference, mean: Difference, tolerance: float) -> bool:
    own, overall = log(cell.ratio.estimate), log(mean.ratio.estimate)
    if abs(overall) < log1p(tolerance):
        return cell.verdict in MOVED
    clear = not cell.ratio.low <= 1 <= cell.ratio.high and abs(own) >= log1p(tolerance)
    return clear and own * overall < 0
