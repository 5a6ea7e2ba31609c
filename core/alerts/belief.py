"""What paired rounds say about one clue: whether there is a step, and in which gap between commits.

The odds weigh fresh rounds only. The history sets the priors, which are fixed before any round is
measured, so the odds may be looked at after every round: where there is no step, they ever reach
`k` with a chance of about 1/k at most.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from core.alerts.model import Clue
from core.statistics.scale import Floats

SIZES = 36
SIZE_STEPS = np.linspace(0, 1, SIZES)
NOISE_FACTORS = np.geomspace(0.3, 5, 13)
OUTLIER_SHARE = 0.08
OUTLIER_SPREAD = 0.2
SIZE_JITTER = 0.06
"""A step's size differs a little from round to round, and from the nearest size on the grid."""


@dataclass(frozen=True, eq=False)
class Pairs:
    """In round `i`, commit `newer[i]` was `changes[i]` above `older[i]`, in the clue's direction."""

    older: NDArray[np.int64]
    newer: NDArray[np.int64]
    changes: Floats

    def of(self, older: int, newer: int) -> "Pairs":
        chosen = (self.older == older) & (self.newer == newer)
        return Pairs(self.older[chosen], self.newer[chosen], self.changes[chosen])

    def spans(self) -> list[tuple[int, int]]:
        return sorted({*zip(self.older.tolist(), self.newer.tolist(), strict=True)})

    def without(self, older: int, newer: int, size: float) -> "Pairs":
        """The other rounds, as they would have been without a step of `size` in this gap."""
        spanning = (self.older <= older) & (self.newer >= newer)
        kept = (self.older != older) | (self.newer != newer)
        return Pairs(self.older[kept], self.newer[kept], (self.changes - size * spanning)[kept])


class Model:
    """The likelihood of a clue's rounds, averaged over the step's size and the noise."""

    def __init__(self, clue: Clue, matters: float, surprise: float) -> None:
        """`surprise` is the chance that the step's size is not what the history suggests."""
        expected = max(abs(clue.size), matters)
        # A step that is far smaller than suspected, and below the noise, could not be settled in budget.
        least = max(matters, min(expected / 2, 1.5 * clue.noise))
        self._sizes = least * (max(3 * expected, 0.7) / least) ** SIZE_STEPS
        width = np.hypot(clue.error, 0.2 * expected)
        near = np.exp(-0.5 * ((self._sizes - expected) / width) ** 2) * self._sizes
        self._sigmas = (clue.noise * 2**0.5 * NOISE_FACTORS).astype(np.float32)
        doubt = 0.15 + 1 / clue.points**0.5
        noises = (1 + (np.log(NOISE_FACTORS) / doubt) ** 2 / 6) ** -3.5
        self._log_noises = np.log(noises / noises.sum())
        self._log_sizes = np.log((1 - surprise) * near / near.sum() + surprise / SIZES)

    def step_odds(self, pairs: Pairs, commits: NDArray[np.int64]) -> Floats:
        """For each gap between `commits`, the log odds of one step there against none."""
        spans = (pairs.older <= commits[:-1, None]) & (pairs.newer >= commits[1:, None])
        # Neighbouring gaps that the same rounds span have the same odds.
        fresh = np.concatenate([[True], (spans[1:] != spans[:-1]).any(axis=1)])
        none, step = self._fits(pairs, np.zeros((1, 1))), self._fits(pairs, self._sizes[None])
        gains = np.tensordot(spans[fresh].astype(float), step - none, axes=1)
        return np.asarray(self._odds(gains, none)[np.cumsum(fresh) - 1])

    def creep_odds(self, pairs: Pairs, base: int, head: int) -> float:
        """The log odds of a change spread evenly over the range, against none."""
        shares = (np.clip(pairs.newer, base, head) - np.clip(pairs.older, base, head)) / (head - base)
        none, creep = self._fits(pairs, np.zeros((1, 1))), self._fits(pairs, shares[:, None] * self._sizes)
        return float(self._odds((creep - none).sum(axis=0)[None], none)[0])

    def _fits(self, pairs: Pairs, means: Floats) -> Floats:
        """Log likelihoods by round, size and noise."""
        errors = (pairs.changes[:, None] - means)[:, :, None].astype(np.float32)
        sigmas = np.sqrt(self._sigmas**2 + (SIZE_JITTER * means[:, :, None]) ** 2, dtype=np.float32)
        usual = np.exp(-0.5 * np.minimum((errors / sigmas) ** 2, 100)) / (sigmas * (2 * np.pi) ** 0.5)
        wide = np.maximum(OUTLIER_SPREAD, 2 * self._sigmas)
        outlier = 1 / (np.pi * wide * (1 + (errors / wide) ** 2))
        return np.asarray(np.log((1 - OUTLIER_SHARE) * usual + OUTLIER_SHARE * outlier), dtype=float)

    def _odds(self, gains: Floats, none: Floats) -> Floats:
        noises = none.sum(axis=0)[0] + self._log_noises
        terms = (gains + noises + self._log_sizes[:, None]).reshape(len(gains), -1)
        best = terms.max(axis=1)
        total = best + np.log(np.exp(np.maximum(terms - best[:, None], -50), dtype=np.float32).sum(axis=1))
        return np.asarray(total - np.logaddexp.reduce(noises))
