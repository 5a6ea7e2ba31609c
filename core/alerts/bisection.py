"""Following one clue to its culprits: which two commits to measure next, or what was found.

Each round of two commits tells, with noise, whether the step lies between them. The next pair splits
the remaining chance in half, so a misleading round is outvoted rather than fatal.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import inf, log

import numpy as np
from numpy.typing import ArrayLike

from core.alerts.belief import Model, Pairs
from core.alerts.model import Clue, RangeReason
from core.alerts.sighting import centre
from core.statistics.scale import Floats

PROVEN = log(700)
"""The odds, from a commit's rounds against its parent alone, at which it is named."""
PROVEN_AGAIN = log(50)
"""Enough to add a case to a culprit that another case has proven."""
CONFIRMED = log(200)
LIKELY = log(10)
DOUBTED = log(1 / 3)
"""Below these odds the whole range is compared, whose rounds can rule out every gap at once."""
DISMISSED = log(1 / 200)
WORTH_A_SECOND_LOOK = log(2)
"""The odds at which what a culprit leaves unexplained is followed too."""
PROOF_ROUNDS = 4
MOST_PROOF_ROUNDS = 20
CREEP_CHANCE = 0.03
CREEP_SEARCH_ROUNDS = 40

Span = tuple[int, int]


@dataclass(frozen=True)
class Cause:
    span: Span
    reason: RangeReason | None = None


@dataclass(frozen=True)
class Progress:
    causes: tuple[Cause, ...] = ()
    next_pair: Span | None = None
    likely_span: Span | None = None
    """Where the step that is being followed lies, as far as is known."""
    confirmed: bool = False
    proving: bool = False
    """The next pair's rounds may be the ones that a finding reports."""


def follow(
    clue: Clue, pairs: Pairs, commits: Sequence[int], culprits: Collection[Span], matters: float
) -> Progress:
    """`commits` are those that can be measured, and `culprits` those that other clues have proven."""
    search = _Search(clue, commits, culprits, matters)
    if clue.creep and not (ends := search.creep(pairs)).causes:
        return ends
    causes: list[Cause] = []
    priors, rest = search.priors(), pairs
    for base, head, known_size in clue.known:
        rest = search.set_aside(rest, priors, (base, head), known_size * np.sign(clue.size))
    for gap, span in enumerate(search.spans):
        size = search.proven_size(pairs.of(*span), span) if priors[gap] else None
        if size is not None:
            rest = search.set_aside(rest, priors, span, size)
            if size >= matters or span in culprits:
                causes.append(Cause(span, None if span[1] - span[0] == 1 else "broken"))
    if causes:
        priors = np.sqrt(priors * np.diff(commits))  # The history spoke of one step, not of a second.
    progress = search.advance(rest, priors / priors.sum(), first=not causes) if priors.any() else Progress()
    # What looked like a creep may be one commit after all, so it gets a short search.
    searched = len(pairs.changes) - len(pairs.of(*search.whole).changes)
    if clue.creep and not causes and (progress.next_pair is None or searched >= CREEP_SEARCH_ROUNDS):
        return ends
    return replace(progress, causes=(*causes, *progress.causes), confirmed=progress.confirmed or clue.creep)


def narrowest(commits: ArrayLike, chances: ArrayLike, share: float) -> Span:
    """The range that holds the middle `share` of the chances of the gaps between `commits`."""
    so_far = np.cumsum(chances)
    first, last = np.searchsorted(so_far / so_far[-1], [(1 - share) / 2, (1 + share) / 2])
    base, head = np.take(commits, [first, last + 1]).tolist()
    return base, head


class _Search:
    def __init__(
        self, clue: Clue, commits: Sequence[int], culprits: Collection[Span], matters: float
    ) -> None:
        self.clue, self.culprits, self.matters = clue, culprits, matters
        self.commits = np.array(commits, dtype=np.int64)
        self.spans: list[Span] = list(pairwise(commits))
        self.whole = commits[0], commits[-1]
        self.walls: list[Span] = []
        self.as_expected = Model(clue, matters, surprise=0.01)
        self.any_size = Model(clue, matters, surprise=0.3)

    def priors(self) -> Floats:
        """The history's chances, spread over the commits, with room for the history to be wrong."""
        so_far = np.interp(self.commits, self.clue.positions, np.cumsum([0, *self.clue.chances]))
        widths = np.diff(self.commits)
        priors = np.diff(so_far) + 0.02 * widths / widths.sum()
        priors[[span in self.culprits for span in self.spans]] += 1
        return np.asarray(priors)

    def set_aside(self, pairs: Pairs, priors: Floats, span: Span, size: float) -> Pairs:
        """A step that is settled is not looked for again, and no further pair reaches across it."""
        priors[[span[0] <= older and newer <= span[1] for older, newer in self.spans]] = 0
        if abs(size) >= self.matters:
            self.walls.append(span)
        return pairs.without(*span, size)

    def proven_size(self, rounds: Pairs, span: Span) -> float | None:
        """The step's size, once the rounds of just these two commits settle that it is real or too small."""
        if len(rounds.changes) < PROOF_ROUNDS:
            return None
        size = centre(rounds.changes)
        odds = self.any_size.step_odds(rounds, np.array(span))[0]
        proven = odds >= (PROVEN_AGAIN if span in self.culprits else PROVEN)
        margin = 2 * self.clue.noise * (2 / len(rounds.changes)) ** 0.5
        if proven and not self.matters - margin < size < self.matters:
            return size
        if len(rounds.changes) >= MOST_PROOF_ROUNDS and size < self.matters:
            return 0.0
        return None

    def advance(self, pairs: Pairs, priors: Floats, first: bool) -> Progress:
        with np.errstate(divide="ignore"):
            log_priors = np.log(priors)
        weights = self.any_size.step_odds(pairs, self.commits) + log_priors
        odds = float(np.logaddexp.reduce(weights))
        if len(self.spans) > 1:
            creep_odds = self.any_size.creep_odds(pairs, *self.whole) + log(
                1 if self.clue.creep else CREEP_CHANCE
            )
            if creep_odds > max(odds, CONFIRMED):
                if pair := self.drill(pairs, priors):
                    return Progress((), pair, self.whole, confirmed=True, proving=pair in self.spans)
                return self.creep(pairs) if first else Progress()
        if first:
            expected = np.logaddexp.reduce(self.as_expected.step_odds(pairs, self.commits) + log_priors)
            if expected < DISMISSED:
                return Progress()
        elif odds < WORTH_A_SECOND_LOOK:
            return Progress()
        chances = np.exp(weights - odds)
        likely_span = narrowest(self.commits, chances, 0.995)
        likely = odds > LIKELY
        chances = self._between_walls(chances)
        if odds > DOUBTED and chances.max() > (0.5 if likely else 0.7):
            pair = self.spans[int(chances.argmax())]
        else:
            pair = self._half(chances) if likely else narrowest(self.commits, chances, 0.999)
        return Progress(
            (), pair, likely_span, odds >= CONFIRMED, proving=bool(odds > DOUBTED and chances.max() > 0.9)
        )

    def creep(self, pairs: Pairs) -> Progress:
        """No one commit is to blame, so only the ends of the range are compared."""
        rounds = pairs.of(*self.whole)
        size = self.proven_size(rounds, self.whole)
        if size is not None:
            return Progress((Cause(self.whole, "creep"),) if size >= self.matters else ())
        odds = self.as_expected.step_odds(rounds, np.array(self.whole))[0]
        if odds < DISMISSED:
            return Progress()
        return Progress((), self.whole, self.whole, bool(odds >= CONFIRMED), proving=bool(odds > LIKELY))

    def drill(self, pairs: Pairs, priors: Floats) -> Span | None:
        """No one step fits the rounds. Halve the narrowest range that changed, until a half has not.

        This tells several culprits, one of which it reaches, from a creep, for which it gives None.
        """

        def size_and_error(span: Span) -> tuple[float, float]:
            changes = pairs.of(*span).changes
            return (
                (centre(changes), self.clue.noise * (2 / len(changes)) ** 0.5) if len(changes) else (0, inf)
            )

        def gaps_in(span: Span) -> list[Span]:
            inside = [gap for gap, prior in zip(self.spans, priors, strict=True) if prior]
            return [gap for gap in inside if span[0] <= gap[0] and gap[1] <= span[1]]

        sizes = {span: size_and_error(span) for span in pairs.spans()}
        changed = [span for span, (size, error) in sizes.items() if size >= max(self.matters, 3 * error)]
        gaps = min(filter(None, map(gaps_in, changed)), key=len, default=[])
        if len(gaps) <= 1:
            return gaps[0] if gaps else None
        middle = len(gaps) // 2
        for half in ((gaps[0][0], gaps[middle - 1][1]), (gaps[middle][0], gaps[-1][1])):
            size, error = size_and_error(half)
            if size + 2 * error >= self.matters and len(pairs.of(*half).changes) < 2 * PROOF_ROUNDS:
                return half
        return None

    def _between_walls(self, chances: Floats) -> Floats:
        """The chances within the likeliest stretch between settled steps."""
        stretches = np.searchsorted(sorted(head for _, head in self.walls), self.commits[:-1], side="right")
        chances = chances * (stretches == np.bincount(stretches, weights=chances).argmax())
        return np.asarray(chances / chances.sum())

    def _half(self, chances: Floats) -> Span:
        """From the likelier end of the range to the commit that splits the chance most evenly."""
        so_far = np.cumsum(chances)
        middle = int(np.abs(so_far[:-1] - 0.5).argmin())
        older, newer = narrowest(self.commits, chances, 0.98)
        commit = int(self.commits[middle + 1])
        if commit >= newer or (commit > older and so_far[middle] >= 0.5):
            return older, commit
        return commit, newer
