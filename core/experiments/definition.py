"""An experiment with its arms and cases spelt out. This is what is stored."""

from collections.abc import Callable
from datetime import date
from typing import Literal, Self

from core.cases import Case
from core.checks import Checks
from core.jobs import Arm
from core.results import Record
from core.statistics.scale import DEFAULT_TOLERANCE

Question = Literal["flags", "upgrade", "features", "engines", "capacity"]


class NamedArm(Arm):
    name: str
    variants: list[str] = []
    """The features that it switches on, or the flag set that it tries."""
    own_flags: list[str] = []
    """Those of its flags that set it apart from the other arms."""
    released: date | None = None
    quantisation: str | None = None
    """This and `released` are the user's word, for an engine that does not tell."""


class Definition(Record):
    question: Question
    title: str
    arms: list[NamedArm]
    """The first is the baseline."""
    cases: dict[str, Case]
    rounds: int
    checks: Checks = Checks()
    slo: str | None = None
    hourly_price: float | None = None
    smallest_change: float = DEFAULT_TOLERANCE

    def pinned(self, resolve: Callable[[str | None, str], tuple[str, str]]) -> Self:
        """`resolve` turns a repository and a revision into one that runners can fetch, and a sha."""
        named = {(arm.repository, arm.commit) for arm in self.arms}
        found = {(place, revision): resolve(place, revision) for place, revision in named if revision}
        arms = [
            arm.model_copy(
                update=dict(zip(("repository", "commit"), found[arm.repository, arm.commit], strict=True))
            )
            if arm.commit
            else arm
            for arm in self.arms
        ]
        return self.model_copy(update={"arms": arms})


def launches_in_a_turn(cases: dict[str, Case]) -> int:
    """Cases that start the engine in the same way share a launch."""
    return len({(c.needs_server, c.offline, tuple(c.flags), c.model, c.gpus) for c in cases.values()})
