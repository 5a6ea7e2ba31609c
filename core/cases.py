"""A case: one named benchmark, made of a workload and the engine flags that it needs."""

from typing import Self

from pydantic import PositiveInt, model_validator

from core.capacity.slo import Slo
from core.queue.schedules import Schedule
from core.settings import Seconds
from core.workload import Workload


class Case(Workload):
    flags: list[str] = []
    model: str | None = None
    gpus: PositiveInt | None = None
    testbeds: list[str] | None = None
    schedule: Schedule | None = None
    """In place of its project's."""
    offline: bool = False
    """Hand the workload to the engine's Python class in one batch, with no server."""
    command: list[str] = []
    """A program that makes its own load and writes a result file, such as `llama-bench` or k6."""
    command_timeout: Seconds = 3600
    """For a `command` or `offline` case, neither of which shows progress that could tell of a hang."""
    capacity: Slo | None = None
    """Search for the most users that keep this SLO, or with `rate`, for the highest rate."""

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if self.offline and self.command:
            raise ValueError("a case is either offline or a command. Remove one of the two")
        if self.capacity and (self.offline or self.command):
            raise ValueError(
                "a capacity search raises the load on a server, so it is not offline or a command"
            )
        return self

    @property
    def needs_server(self) -> bool:
        if self.command:
            return any("{url}" in word or "{port}" in word for word in self.command)
        return not self.offline
