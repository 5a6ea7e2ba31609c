"""Measures one level after another until the search has its answer."""

from collections.abc import Callable

from core.capacity.levels import conclude, judge, workload_at
from core.capacity.search import next_load
from core.cases import Case
from core.results import Level, Run
from runners.capacity.model_files import read_shape


class Search:
    """What it has measured survives an exception, so that `result` can still tell it."""

    def __init__(self, name: str, case: Case, model: str | None) -> None:
        self.levels: list[Level] = []
        self._name, self._case, self._model = name, case, model
        self._runs: list[Run] = []

    def run(
        self,
        measure: Callable[[str, Case], Run],
        say: Callable[[str], None] = lambda _: None,
        on_level: Callable[[Level], None] = lambda _: None,
    ) -> None:
        """Each level has a name of its own, and so prompts that no cache has seen."""
        while (load := next_load(self._case, self.levels)) is not None:
            unit = "requests/s" if self._case.rate else "users" if load > 1 else "user"
            say(f"Level {len(self.levels) + 1}: {load:g} {unit}")
            workload = workload_at(self._case, load, self.levels)
            self._add(load, measure(f"{self._name}/{len(self.levels) + 1}", workload))
            on_level(self.levels[-1])

    def end(self, cause: str) -> None:
        """The level in hand took the engine down."""
        if (load := next_load(self._case, self.levels)) is not None:
            self._add(load, Run(case=self._name, valid=False, reason=cause))

    def result(self) -> Run:
        run = conclude(self._name, self._case, self.levels, self._runs)
        if shape := read_shape(self._model) or read_shape(run.details.get("served_model")):
            run.counts = run.counts | shape.as_counts()
        return run

    def _add(self, load: float, run: Run) -> None:
        self.levels.append(judge(self._case, load, run, self.levels))
        self._runs.append(run)
