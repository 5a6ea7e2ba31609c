"""Which commit stopped a combination of features from working? One probe after another, then a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from core.experiments.definition import Definition

TRIES_AT_AN_END = 2
MOST_PROBES = 40

Probe = tuple[int, bool | None]
"""A position on the branch, and whether the combination worked there. None where nothing at all did."""


@dataclass(frozen=True)
class Narrowed:
    state: Literal["located", "unconfirmed", "dismissed"]
    good: int
    bad: int


def narrow(good: int, bad: int, probes: Sequence[Probe]) -> int | Narrowed:
    """The next position to try, or the end. Each end of the range must give its result twice."""
    seen = [(good, True), (bad, False), *probes]
    worked, failed = ([at for at, works in seen if works is side] for side in (True, False))
    if set(worked) & set(failed):
        return Narrowed("dismissed", good, bad)
    tried = [at for at, _ in seen]
    high = min(failed)
    low = max(at for at in worked if at < high)
    # The first ends come first: a chance failure or a changed machine then costs no bisection.
    wanted = [at for at in (bad, good) if tried.count(at) < TRIES_AT_AN_END]
    wanted += sorted(set(range(low + 1, high)) - set(tried), key=lambda at: (abs(2 * at - low - high), at))
    wanted += [at for at in (high, low) if tried.count(at) < TRIES_AT_AN_END]
    if wanted and len(probes) < MOST_PROBES:
        return wanted[0]
    proven = high - low == 1 and min(worked.count(low), failed.count(high)) >= TRIES_AT_AN_END
    return Narrowed("located" if proven else "unconfirmed", low, high)


def probe_of(definition: Definition, features: Sequence[str], sha: str) -> Definition:
    """One round of the baseline and this combination, at another commit."""
    arms = [arm for arm in definition.arms if set(arm.variants) in (set(), set(features))]
    return definition.model_copy(
        update={
            "title": f"Does {' + '.join(features)} work at {sha[:7]}?",
            "arms": [arm.model_copy(update={"commit": sha}) for arm in arms],
            "rounds": 1,
        }
    )
