"""A case: one named benchmark, made of a workload and the engine flags that it needs."""

from pydantic import PositiveInt

from core.workload import Workload


class Case(Workload):
    flags: list[str] = []
    model: str | None = None
    gpus: PositiveInt | None = None
    testbeds: list[str] | None = None
