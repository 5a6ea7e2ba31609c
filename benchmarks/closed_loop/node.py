"""The tracker's queue on a node of several runners, with a suite of several models.

Each model is a launch of its own. Every decision is made by `core.scheduling` and `core.regressions`. A job's
values are drawn when it starts, and reach the tracker when it ends.
"""

import heapq
from bisect import insort
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from math import inf

import numpy as np

from benchmarks.closed_loop.clocked import IDLE_STEP_S, ClockedTracker
from benchmarks.closed_loop.tracker import Inquiry, Row
from benchmarks.closed_loop.world import METRICS, World
from core.config.cases import Case
from core.config.projects import ProjectSettings
from core.metrics import Key
from core.protocol.jobs import balanced_turns
from core.regressions.findings import BisectionResult
from core.regressions.history import WINDOW, TrackedHistory, machine_shifts, reference_due
from core.scheduling.coverage import spread, spread_rounds
from core.scheduling.queue import WAITING, Priority, job_goes_first, next_in_backlog
from core.statistics.series import Floats

RUNNING = "running"


@dataclass(frozen=True)
class Node:
    models: int = 5
    start_s: float = 180
    """Of each launch. The rest of the suite's time is shared equally by its cases."""
    spreads: bool = True


class NodeTracker(ClockedTracker):
    def __init__(
        self, world: World, arrivals_s: Sequence[float], suite_s: float, settings: ProjectSettings, node: Node
    ) -> None:
        super().__init__(world, arrivals_s, suite_s, settings)
        self.node = node
        self._case_s = (suite_s - node.models * node.start_s) / len(world.cases)
        each = len(world.cases) // node.models
        self._cases = {name: Case(model=f"model{place // each}") for place, name in enumerate(world.cases)}
        self._idle = list(range(world.scenario.runners))
        self._running: list[tuple[float, int, int, Callable[[], None]]] = []
        self._serials = count()
        self._busy: dict[int, int] = {}
        """By investigation, the parts of its step that are being measured."""
        self._parts: dict[int, dict[str, tuple[int, Floats | None]]] = {}
        """By commit and case, the runner and the values."""

    def run(self, until_s: float) -> None:
        while self.now_s < until_s:
            self._tick()
            while self._idle and self._lease():
                pass
            ends_s = self._running[0][0] if self._running else inf
            self.now_s = min([ends_s, self.now_s + IDLE_STEP_S, *self.arrivals_s[len(self.states) :][:1]])
            if ends_s == self.now_s:
                _, _, runner, report = heapq.heappop(self._running)
                self._idle.append(runner)
                self._tick()
                report()

    def _lease(self) -> bool:
        self.world.rng.shuffle(self._idle)
        runner, line = self._idle[-1], self._line_of_commits()
        found = next_in_backlog([self.states[commit] for commit in line])
        inquiry = next((each for each in self._inquiries if not self._busy.get(each.index)), None)
        job = Priority.INVESTIGATION if inquiry else None
        if job is None and reference_due(self._since_reference[runner], seconds_since=0):
            job = Priority.REQUEST
        if found and (job is None or not job_goes_first(job, found[0], self._jobs_since_tip)):
            self._start_commit(line[found[1]], found[0])
        elif inquiry:
            self._start_step(inquiry)
        elif job:
            self._start_reference()
        return bool(found or job)

    def _occupy(self, priority: Priority, seconds: float, report: Callable[[], None]) -> None:
        self._jobs_since_tip = 0 if priority == Priority.TIP else self._jobs_since_tip + 1
        self.spent_s[priority] += seconds / self.world.scenario.runners
        heapq.heappush(self._running, (self.now_s + seconds, next(self._serials), self._idle.pop(), report))

    def _launch(self, commit: int, cases: Sequence[str], noise: float = 1) -> tuple[dict[str, Floats], float]:
        """On the runner that is about to be occupied. No values if the commit does not start."""
        values: dict[str, Floats] = {}
        launches = spread({name: self._cases[name] for name in cases}, len(cases))
        for names in launches:
            own = self.world.launch(commit, self._idle[-1], list(map(self.world.cases.index, names)), noise)
            if own is None:
                return {}, self.node.start_s
            values |= dict(zip(names, own, strict=True))
        return values, len(launches) * self.node.start_s + len(cases) * self._case_s

    def _runners_for_a_job(self) -> int:
        """Those that are idle, and that no other commit or step waits for."""
        steps = sum(not self._busy.get(each.index) for each in self._inquiries)
        return max(1, len(self._idle) + 1 - self.states.count(WAITING) - steps) if self.node.spreads else 1

    def _start_commit(self, commit: int, priority: Priority) -> None:
        parts = spread(self._cases, self._runners_for_a_job())
        self.states[commit], self._parts[commit] = RUNNING, {}
        for cases in parts:
            values, seconds = self._launch(commit, cases)
            measured = {name: (self._idle[-1], values.get(name)) for name in cases}
            self._since_reference[self._idle[-1]] += 1
            self._occupy(priority, seconds, partial(self._report_part, commit, measured))

    def _report_part(self, commit: int, measured: dict[str, tuple[int, Floats | None]]) -> None:
        parts = self._parts[commit]
        parts |= measured
        if len(parts) < len(self._cases):
            return
        values = [own for name in self._cases if (own := parts[name][1]) is not None]
        if len(values) < len(self._cases):
            self.states[commit] = "failed"
            self._failed.add(commit)
        else:
            self.states[commit] = "measured"
            insort(
                self._rows, (commit, self.now_s, f"runner{parts[self.world.cases[0]][0]}", np.ravel(values))
            )
        self.results.append((self.now_s, commit))
        self._judge(commit)

    def _start_reference(self) -> None:
        runner = self._idle[-1]
        self._since_reference[runner] = 0
        commit = self._reference[0][0] if self._reference else self._rows[0][0]
        values, seconds = self._launch(commit, self.world.cases)
        self._reference.append((commit, self.now_s, f"runner{runner}", np.ravel(list(values.values()))))
        self._shifts = machine_shifts(super()._line(self._reference[-WINDOW:]))
        self._occupy(Priority.REQUEST, seconds, lambda: None)

    def _start_step(self, inquiry: Inquiry) -> None:
        step, runner = inquiry.step, f"runner{self._idle[-1]}"
        rounds: list[dict[int, dict[Key, float]]] = [{} for _ in range(step.rounds)]
        failed: set[int] = set()
        cases = {name: self._cases[name] for name in step.cases}
        parts = spread_rounds(cases, range(step.rounds), self._runners_for_a_job())
        self._busy[inquiry.index] = len(parts)
        for names, numbers in parts:
            seconds = 0.0
            for turn in balanced_turns(len(step.commits), numbers):
                commit = step.commits[turn.arm]
                values, took_s = self._launch(commit, names, self.world.scenario.paired_noise or 1)
                seconds += took_s
                if not values:
                    failed.add(commit)
                    break
                for name, own in values.items():
                    measured = zip(((name, metric) for metric in METRICS), own.tolist(), strict=True)
                    rounds[turn.round].setdefault(commit, {}).update(measured)
            self._occupy(
                Priority.INVESTIGATION, seconds, partial(self._report_step, inquiry, rounds, failed, runner)
            )

    def _report_step(
        self, inquiry: Inquiry, rounds: list[dict[int, dict[Key, float]]], failed: set[int], runner: str
    ) -> None:
        self._busy[inquiry.index] -= 1
        if self._busy[inquiry.index]:
            return
        self._inquiries = [each for each in self._inquiries if each is not inquiry]
        paired = bool(self.world.scenario.paired_noise)
        result = BisectionResult(tuple(rounds), frozenset(failed), runner, paired)
        self._advance(inquiry.index, inquiry.suspicion, [*inquiry.evidence, result])
        if self.known[inquiry.index].outcome is not None:
            self._judge(None)

    def _backlog(self) -> list[int]:
        return [commit for commit, state in enumerate(self.states) if state in (WAITING, RUNNING)]

    def _line(self, rows: list[Row]) -> TrackedHistory:
        history, leads = super()._line(rows), self.world.cases[:: len(self._cases) // self.node.models]
        by_model = {
            self._cases[name].model: np.array([f"runner{self._parts[row[0]][name][0]}" for row in rows])
            for name in leads
        }
        others = {name: by_model[case.model] for name, case in self._cases.items()}
        return replace(history, case_runners=others) if self.node.spreads else history
