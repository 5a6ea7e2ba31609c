"""One cause, one regression: what is known already, and when two findings are the same."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from core.alerts.model import Finding, Known, Shift

Kind = Literal["culprit", "sized", "step", "noise", "creep"]


@dataclass(frozen=True)
class Claim:
    """What a known suspicion accounts for in one case, after `base` and no later than `head`."""

    case: str | None
    """None for what all cases share."""
    base: int
    head: int
    kind: Kind
    worse: bool = True
    measured: frozenset[str] = frozenset()
    """The metrics from which a culprit's step has been taken out, by its measured size."""

    def seen_in(self, metric: str) -> "Claim":
        return replace(self, kind="sized") if self.kind == "culprit" and metric in self.measured else self


def claims_of(known: Iterable[Known], cases: int, positions: NDArray[np.int64]) -> Iterator[Claim]:
    """Those that reach into a history with points at `positions`."""
    tracked = set(positions.tolist())
    for claim in _claims(known, cases):
        if claim.head > positions[0]:
            # Beside a point on each side, a fresh start costs little and needs no trust in the size.
            yield replace(claim, measured=frozenset()) if {claim.base, claim.head} <= tracked else claim


def _claims(known: Iterable[Known], cases: int) -> Iterator[Claim]:
    for entry in known:
        findings = entry.outcome.findings if entry.outcome else ()
        blamed = set()
        for finding in findings:
            moved = {shift.key[0] for shift in finding.shifts}
            blamed |= moved
            kind: Kind = "creep" if finding.reason == "creep" else "step"
            if finding.located:
                kind = "culprit"
            for case in [*moved, None] if len(moved) > cases / 3 else moved:
                measured = frozenset(shift.key[1] for shift in finding.shifts if shift.key[0] == case)
                yield Claim(case, finding.base, finding.head, kind, finding.worse, measured)
        real = entry.outcome is None or entry.outcome.dismissal == "machine"
        for clue in entry.suspicion.clues:
            kind = "creep" if clue.creep else "step" if real else "noise"
            claim = Claim(clue.case, clue.positions[0], clue.positions[-1], kind, clue.size > 0)
            if clue.case not in blamed or clue.creep:
                yield claim
            if clue.shared:
                yield replace(claim, case=None)


def same_cause(one: Finding, other: Finding) -> bool:
    """A shared culprit; or, where one has only a range, overlapping ranges and a case moved alike."""
    if (one.base, one.head) == (other.base, other.head):
        return True
    if one.base >= other.head or other.base >= one.head:
        return False
    if (one.reason == "creep") != (other.reason == "creep"):
        return False
    return bool(_moves(one) & _moves(other))


def merge(known: Finding, new: Finding) -> Finding:
    """Of two findings with the same cause: the better-proven, narrower one, with the series of both."""
    best, other = sorted((known, new), key=lambda each: (each.reason == "unconfirmed", each.head - each.base))
    if other.reason == "unconfirmed" and best.reason != "unconfirmed":
        return best
    return replace(
        best,
        shifts=_union(best.shifts, other.shifts),
        other_shifts=_union(best.other_shifts, other.other_shifts),
    )


def largest_first(shifts: Iterable[Shift]) -> tuple[Shift, ...]:
    """Changes for the worse come first."""
    return tuple(
        sorted(
            shifts, key=lambda shift: (not shift.worse, min(shift.ratio.estimate, 1 / shift.ratio.estimate))
        )
    )


def _union(kept: tuple[Shift, ...], added: tuple[Shift, ...]) -> tuple[Shift, ...]:
    return largest_first({shift.key: shift for shift in (*added, *kept)}.values())


def _moves(finding: Finding) -> set[tuple[str, bool]]:
    return {(shift.key[0], shift.worse) for shift in finding.shifts}
