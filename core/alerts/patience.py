"""Which suspicions and alerts can wait for the backlog."""

from collections.abc import Collection

from core.alerts.model import Suspicion

SHORT_BACKLOG = 30
"""A longer one may never be caught up on."""


def can_wait(suspicion: Suspicion, backlog: Collection[int], oldest_regression: int | None) -> bool:
    """Good news is not urgent, and commits that will soon be measured anyway narrow its range for nothing.

    `oldest_regression` is the base of the first that still stands. What may be its fix is urgent, since
    that decides whether it is mailed.
    """
    may_be_fix = oldest_regression is not None and oldest_regression < suspicion.head
    in_range = any(suspicion.base < position < suspicion.head for position in backlog)
    return in_range and len(backlog) <= SHORT_BACKLOG and not suspicion.worse and not may_be_fix


def gaps_may_show_fix(head: int, backlog: Collection[int]) -> bool:
    """Whether commits after a regression will soon be measured. No alert waits for a long backlog."""
    return len(backlog) <= SHORT_BACKLOG and max(backlog, default=-1) > head
