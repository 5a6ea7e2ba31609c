"""Cutting a series into level stretches, with the odds of each cut and the chances of where it lies."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from core.statistics.likelihood import LEVEL_SPAN, Fits
from core.statistics.noise import Noise, median
from core.statistics.scale import Floats

SEARCH_MARGIN = 1.5
"""The search lets through steps this much short of even log odds, for the exact test to judge."""
FIRST_POINT_SIGMAS = 6
LEVEL_DOUBT = 0.7
"""Widens the range of a step, since the levels on its two sides are only estimates."""


@dataclass(frozen=True, eq=False)
class Cut:
    """A step between the stretches `start:index` and `index:stop`."""

    start: int
    index: int
    stop: int
    log_odds: float
    """For a step at or near `index`, against none."""
    chances: Floats
    """`chances[i]`: that the first point after the step is `start + 1 + i`."""


class Segmenter:
    """`log_priors[i]` is the prior log odds of a step between points `i` and `i + 1`."""

    def __init__(self, fits: Fits, log_priors: Floats) -> None:
        self._fits, self._cell_chance = fits.logs, fits.cell_chance
        self._totals = np.concatenate(
            [np.zeros((1, len(fits.grid))), np.cumsum(fits.logs, axis=0, dtype=float)]
        )
        self._log_priors = log_priors

    def cuts(self, fixed: frozenset[int] = frozenset()) -> list[Cut]:
        """The steps that are more likely than not, given those at the indexes in `fixed`."""
        edges = sorted({0, len(self._fits), *fixed, *self._search(fixed)})
        judged: dict[tuple[int, int], Cut] = {}
        while True:
            cuts = []
            for place in range(1, len(edges) - 1):
                if edges[place] not in fixed:
                    around = edges[place - 1], edges[place + 1]
                    if around not in judged:
                        judged[around] = self.best_cut(*around)
                    edges[place] = judged[around].index
                    cuts.append(judged[around])
            weakest = min(cuts, key=lambda cut: cut.log_odds, default=None)
            if weakest is None or weakest.log_odds > 0:
                return cuts
            edges.remove(weakest.index)

    def best_cut(self, start: int, stop: int) -> Cut:
        before = self._totals[start + 1 : stop] - self._totals[start]
        after = self._totals[stop] - self._totals[start + 1 : stop]
        priors = self._log_priors[start : stop - 1]
        odds = _evidence(before) + _evidence(after) - _evidence(before[:1] + after[:1])
        odds += priors + np.log(self._cell_chance)
        best = int(odds.argmax())
        # With both levels held, gaps where quite another step would fit take no share of this one's chance.
        fits = before[:, before[best].argmax()] + after[:, after[best].argmax()]
        weights = LEVEL_DOUBT * (fits - fits[best]) + priors - priors[best]
        chances = np.exp(np.maximum(np.minimum(weights, odds - odds[best] + 1), -50))
        log_odds = odds[best] + np.log(np.minimum(chances, np.exp(np.maximum(odds - odds[best], -50))).sum())
        return Cut(start, start + 1 + best, stop, float(log_odds), chances / chances.sum())

    def _search(self, fixed: frozenset[int]) -> list[int]:
        """The best path through the grid of levels (Viterbi), which also finds a short reverted step."""
        penalties = np.maximum(np.log(LEVEL_SPAN) - SEARCH_MARGIN - self._log_priors, 1.0)
        penalties[[index - 1 for index in fixed]] = 0
        scores = self._fits.astype(float)
        entries = []
        for penalty, (row, following) in zip(penalties.tolist(), pairwise(scores), strict=True):
            entries.append(row[row.argmax()] - penalty)
            following += np.maximum(row, entries[-1])
        jumped = scores[:-1] < np.array(entries)[:, None]
        indexes, last = [], len(scores) - 1
        while len(jumps := np.flatnonzero(jumped[:last, scores[last].argmax()])):
            last = int(jumps[-1])
            indexes.append(last + 1)
        return indexes


def last_point_steps(stretch: Floats, noise: Noise) -> bool:
    """One point is a step when it lies far beyond both the noise and every outlier seen so far."""
    if len(stretch) < 3:
        return False
    distance = abs(stretch[-1] - median(stretch[-11:-1]))
    return bool(distance > max(FIRST_POINT_SIGMAS * noise.sigma, 1.5 * noise.reach))


def _evidence(fits: Floats) -> Floats:
    """For each row, the log likelihood of a stretch, summed over the levels it may have."""
    best = fits.max(axis=1)
    total = np.exp(np.maximum(fits - best[:, None], -50), dtype=np.float32).sum(axis=1)
    return np.asarray(best + np.log(total))
