"""Which commit of a branch's backlog goes next. A state is `waiting` where no job has been made yet."""

from collections.abc import Sequence

from core.alerts.tracking import next_to_track
from core.queue.turns import Priority

WAITING = "waiting"
PASSED_OVER = "passed over"
"""Skipped only to save time, so that it can still be measured."""


def next_in_line(states: Sequence[str]) -> tuple[Priority, int] | None:
    """With its index. `states` is oldest first, and leaves out the commits that are skipped."""
    if states and states[-1] == WAITING:
        return Priority.TIP, len(states) - 1
    suspects = before_breakage(states)
    if suspects and all(states[index] == WAITING for index in suspects):
        return Priority.INVESTIGATION, suspects[(len(suspects) - 1) // 2]
    index = next_to_track([index for index, state in enumerate(states) if state == WAITING], len(states) - 1)
    return None if index is None else (Priority.GAP, index)


def too_old(states: Sequence[str], waited_s: Sequence[float], catch_up_s: float) -> list[int]:
    """The gaps to give up on. The tip is never one, however long it has waited."""
    return [i for i, state in enumerate(states[:-1]) if state == WAITING and waited_s[i] > catch_up_s]


def next_to_recall(states: Sequence[str]) -> int | None:
    """The commit to queue after all, where only those that were passed over can show what broke a branch."""
    suspects = before_breakage(states)
    if suspects and all(states[index] == PASSED_OVER for index in suspects):
        return suspects[(len(suspects) - 1) // 2]
    return None


def before_breakage(states: Sequence[str]) -> range:
    """The commits between the last that worked and the first that failed, while the branch is broken."""
    good = next((index for index in reversed(range(len(states))) if states[index] == "measured"), None)
    if good is None or "failed" not in states[good:]:
        return range(0)
    return range(good + 1, states.index("failed", good))
