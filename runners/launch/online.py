"""Talking to an engine's server."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

from core.cases import Case
from core.results import Run
from engine_under_test.adapter import PREEMPTED
from runners.builds.prepared import Prepared
from runners.launch.engine import RunningEngine
from runners.launch.groups import Group
from runners.load import Observer, Target, ask, measure


class Online:
    def __init__(self, engine: RunningEngine, prepared: Prepared, group: Group) -> None:
        tokenizer = str(prepared.tokenizer) if prepared.tokenizer else None
        cases = list(group.cases.values()) or [Case()]
        self._engine = engine
        self._prepared = prepared
        self._target = Target(engine.url, prepared.model, prepared.api_key, tokenizer)
        self._patience_s = max(case.stall_timeout for case in cases)
        # A base model has no chat template, and then every case uses the completions route.
        self._route: Literal["chat", "completions"] = min(case.route for case in cases)

    def ask(self, prompts: Sequence[str], tokens: int, concurrency: int) -> list[list[str]]:
        return ask(
            self._target,
            prompts,
            output_tokens=tokens,
            concurrency=concurrency,
            route=self._route,
            stall_timeout=self._patience_s,
            cancel=self._engine.lost,
        )

    def measure(self, name: str, case: Case, observer: Observer) -> Run:
        engine, prepared = self._engine, self._prepared
        # An engine that is never restarted would remember the last round's prompts.
        salt = None if engine.child else f"{name}/{secrets.token_hex(8)}"
        before: dict[str, float] = {}

        def started() -> None:
            before.update(prepared.counters(engine.url))
            observer.started()

        counting = replace(observer, started=started)
        run = measure(self._target, case, name, salt=salt, cancel=engine.lost, observer=counting)
        if before and not engine.lost.is_set():
            _add_rises(run, before, prepared.counters(engine.url))
        return run


def _add_rises(run: Run, before: Mapping[str, float], after: Mapping[str, float]) -> None:
    """A counter may appear only with its first event. One that fell was reset, and tells nothing."""
    rises = {name: round(total - before.get(name, 0)) for name, total in after.items()}
    run.counts |= {name: rise for name, rise in rises.items() if rise >= 0}
    if run.counts.get("engine_preemptions"):
        run.warnings.append(PREEMPTED)
