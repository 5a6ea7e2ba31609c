"""What an import needs of the place where its results go."""

from collections.abc import Sequence
from typing import Protocol

from core.errors import InputError, did_you_mean
from core.receipts import Judgement, Receipt
from tracker.imports.batch import Batch

FIRST_PROJECT = "results"


class Destination(Protocol):
    url: str | None
    """Of the dashboard, if that is known."""

    def project_names(self) -> Sequence[str]: ...

    def store(self, project: str, batch: Batch) -> Receipt: ...

    def judge(self, project: str, testbed: str, commit: str, base: str | None) -> Judgement: ...


def only_project(names: Sequence[str]) -> str:
    if len(names) > 1:
        raise InputError(f"Name the project with --project. A new name makes one. {did_you_mean('', names)}")
    return names[0] if names else FIRST_PROJECT
