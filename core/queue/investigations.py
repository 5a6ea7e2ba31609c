"""Which suspicions get a scarce runner, and in which order.

A step that is not yet located distorts its neighbours and raises more suspicions. If those took turns with
it, a project that is always behind would sink under them.
"""

from math import log1p

from core.alerts.model import Suspicion
from core.alerts.patience import SHORT_BACKLOG

CLEAR = 4.0
CLEAR_WHILE_BUSY = 5.5
LESS_URGENT = 0.75
"""Good news and a creep must be that much clearer."""
HALVING_ROUNDS = 6
"""What so many rounds have not confirmed is half as promising."""

Rank = tuple[int, float]


def clarity(suspicion: Suspicion, tolerance: float) -> float:
    """In standard errors, beyond half the smallest change that matters."""
    return max(
        (abs(clue.size) - log1p(tolerance) / 2)
        / clue.error
        * (LESS_URGENT if clue.size < 0 or clue.creep else 1)
        for clue in suspicion.clues
    )


def is_too_faint(suspicion: Suspicion, tolerance: float, backlog: int, investigating: bool) -> bool:
    """Behind a long backlog, a few more points settle it for less than an investigation would cost."""
    return backlog > SHORT_BACKLOG and clarity(suspicion, tolerance) < (
        CLEAR_WHILE_BUSY if investigating else CLEAR
    )


def rank(suspicion: Suspicion | None, tolerance: float, confirmed: bool, rounds: int) -> Rank:
    """The lowest goes first, and of equals the oldest. A breakage has no suspicion."""
    if suspicion is None:
        return 0, 0
    is_worse = any(clue.size > 0 for clue in suspicion.clues)
    if confirmed and is_worse:
        return 1, 0
    return 2 if is_worse else 3, -clarity(suspicion, tolerance) / (1 + rounds / HALVING_ROUNDS)
