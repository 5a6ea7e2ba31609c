"""A comparison of two revisions: for the terminal, for a pull request, and as JSON."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from itertools import groupby
from math import isfinite
from typing import Any

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from core.experiments.comparison import GUARDS, ArmComparison, Outputs
from core.metrics import METRICS, describe
from core.protocol.results import Pairing
from core.statistics.comparison import MOVED, Difference, Verdict
from reports.wording import count, limit_sentence, row

HEADINGS = ("Case", "Metric", "Base", "Head", "Change", "95% interval", "Verdict")
ALWAYS_SHOWN = (
    "output_tokens_per_s",
    "input_tokens_per_s",
    "ttft_p50",
    "tpot_p50",
    "e2e_p50",
    *GUARDS,
)
WORDS = {
    Verdict.SLOWER: "worse",
    Verdict.FASTER: "better",
    Verdict.SAME: "same",
    Verdict.INCONCLUSIVE: "unsure",
}
WAYS = {
    "alternating": "were launched together, and took turns at the load",
    "two_gpu_sets": "took turns at the load on separate GPUs, which they swapped between rounds",
    "sequential": "were launched one after the other",
}
STYLES = {Verdict.SLOWER: "bold red", Verdict.FASTER: "bold green"}


def conclusion(comparison: ArmComparison, tolerance: float) -> str:
    matters = "its smallest change" if comparison.has_own_thresholds else f"{tolerance * 100:g}%"
    amount = f"in some series by {matters}" if comparison.has_own_thresholds else f"by {matters}"
    change = "that matters" if comparison.has_own_thresholds else f"of {matters}"
    sentences = {
        Verdict.SLOWER: f"the head is worse, {amount} or more",
        Verdict.FASTER: f"the head is better, {amount} or more",
        Verdict.MIXED: "the head is better in some metrics and worse in others",
        Verdict.SAME: f"every gating metric is within {matters}",
        Verdict.INCONCLUSIVE: f"no change is proven, and one {change} cannot be ruled out",
        Verdict.INCOMPARABLE: "the two cannot be compared",
    }
    broken = " The head breaks a limit." if comparison.breaks_a_limit else ""
    rounds = count(comparison.rounds, "round")
    return f"{comparison.verdict}: {sentences[comparison.verdict]} ({rounds}).{broken}"


def remarks(comparison: ArmComparison) -> list[str]:
    limits = map(limit_sentence, comparison.broken_limits)
    paired = pairing_sentences(comparison.pairings)
    return [*comparison.reasons, *limits, *paired, outputs_sentence(comparison.outputs)]


def pairing_sentences(pairings: Sequence[Pairing]) -> list[str]:
    """The commonest way comes first."""
    return [
        f"{'In some runs, the' if place else 'The'} arms {WAYS[each.way]}"
        + (f", since {each.reason}." if each.reason else ".")
        for place, each in enumerate(pairings)
    ]


def outputs_sentence(outputs: Outputs) -> str:
    if outputs.difference:
        return f"The greedy outputs differ. {outputs.difference.describe()}"
    return {
        "match": "The greedy outputs match.",
        "vary": "The greedy outputs vary between launches of one revision, so they cannot be compared.",
        "unchecked": "The outputs were not compared.",
    }[outputs.state]


def shown(comparison: ArmComparison) -> list[Difference]:
    """The headline metrics of each case, any other that moved, and those that alone hold up a verdict."""
    order = {name: index for index, name in enumerate(METRICS)}
    gating = [each for each in comparison.cells if each.gating]
    chosen = [each for each in gating if each.key[1] in ALWAYS_SHOWN or each.verdict in MOVED] or gating
    if all(each.verdict is Verdict.SAME for each in chosen):
        chosen += [each for each in gating if each.verdict is Verdict.INCONCLUSIVE]
    return (
        []
        if comparison.reasons
        else sorted(chosen, key=lambda each: (each.key[0], order.get(each.key[1], 0)))
    )


def verdict_words(difference: Difference) -> str:
    return WORDS[difference.verdict] + (f": {difference.doubt}" if difference.doubt else "")


def cells(difference: Difference) -> list[str]:
    told = row(difference.key, difference.before, difference.after, difference.ratio)
    return [*asdict(told).values(), verdict_words(difference)]


def for_terminal(comparison: ArmComparison, title: str, tolerance: float) -> Group:
    tables = [case_table(case, rows) for case, rows in groupby(shown(comparison), lambda each: each.key[0])]
    lines = remarks(comparison)
    verdict = Text(conclusion(comparison, tolerance), STYLES.get(comparison.verdict, "bold"))
    return Group(Text(title), *tables, *map(Text, lines), verdict)


def case_table(case: str, differences: Iterable[Difference]) -> Table:
    """On a narrow terminal only the names wrap, never a number."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=0)
    table.add_column(Text(case), overflow="fold")
    for heading in HEADINGS[2:]:
        table.add_column(heading, justify="right", no_wrap=heading != "Verdict")
    for difference in differences:
        table.add_row(*map(Text, cells(difference)[1:]), style=STYLES.get(difference.verdict))
    return table


def as_markdown(comparison: ArmComparison, title: str, tolerance: float) -> str:
    table = [f"| {' | '.join(map(escape, cells(difference)))} |" for difference in shown(comparison)]
    if table:
        table[:0] = [f"| {' | '.join(HEADINGS)} |", "|---|---|--:|--:|--:|--:|---|"]
    notes = remarks(comparison)
    parts = [f"**{conclusion(comparison, tolerance)}**", escape(title), "\n".join(table), *map(escape, notes)]
    return "\n\n".join(filter(None, parts))


def escape(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|~#&$!])", r"\\\1", without_mentions(" ".join(text.split())))


def without_mentions(text: str) -> str:
    """Forges and chats look for @names and #numbers in rendered text, where no backslash is left."""
    return re.sub(r"(?<![A-Za-z0-9])@|#(?=\d)", lambda sign: f"{sign[0]}\u200b", text)


def as_document(comparison: ArmComparison) -> dict[str, Any]:
    ratios = [
        {
            "case": each.key[0],
            "metric": each.key[1],
            "unit": describe(each.key[1]).unit,
            "base": each.before,
            "head": each.after,
            "ratio": each.ratio.estimate,
            "low": each.ratio.low,
            "high": each.ratio.high if isfinite(each.ratio.high) else None,
            "gating": each.gating,
            "verdict": each.verdict,
            "doubt": each.doubt,
        }
        for each in comparison.cells
    ]
    difference = comparison.outputs.difference
    return {
        "verdict": comparison.verdict,
        "rounds": comparison.rounds,
        "reasons": comparison.reasons,
        "pairing": [each.model_dump(include={"way", "reason"}) for each in comparison.pairings],
        "outputs": comparison.outputs.state,
        "first_difference": asdict(difference) if difference else None,
        "ratios": ratios,
        "broken_limits": [each.model_dump() for each in comparison.broken_limits],
    }
