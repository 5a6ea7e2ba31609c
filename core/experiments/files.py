"""The model of an experiment file."""

from datetime import date
from typing import Annotated, Any, Literal, Self
from unicodedata import category

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeFloat, model_validator

from core.capacity.slo import Slo
from core.cases import Case
from core.checks import Checks
from core.engines import Engine, Name
from core.experiments.definition import Question
from core.matrix import expand_cases
from core.settings import Settings, Share
from core.statistics.comparison import MAX_ROUNDS
from core.statistics.scale import DEFAULT_TOLERANCE

Table = dict[str, Any]
NOT_IN_A_LINE = ("Cc", "Cs", "Zl", "Zp")
"""Unicode's categories for control characters, halves of characters, and line breaks."""
ONLY_FOR: dict[str, tuple[Question, ...]] = {
    "features": ("features",),
    "combinations": ("features",),
    "arms": ("flags", "upgrade", "engines", "capacity"),
    "versions": ("flags", "upgrade", "engines", "capacity"),
    "slo": ("upgrade", "capacity"),
    "hourly_price": ("capacity",),
}


def _readable(name: str) -> str:
    if not name.strip() or len(name) > 200 or any(category(each) in NOT_IN_A_LINE for each in name):
        raise ValueError(f"{name[:200]!r} is not one short line of text")
    return name


def _version(written: object) -> object:
    if isinstance(written, float):
        raise ValueError(f'write the version in quotes: as a number, "{written}0" would be {written} too')
    return str(written) if type(written) is int else written


Label = Annotated[str, AfterValidator(_readable)]


class Setup(Engine):
    """What the top of the file says for all arms, and an arm's or a feature's table for itself."""

    repository: Name | None = None
    revision: Name | None = None
    released: date | None = None
    quantisation: Name | None = None

    @model_validator(mode="after")
    def _says_where_it_comes_from(self) -> Self:
        if self.repository and not self.revision:
            raise ValueError('a repository needs a revision, such as revision = "main"')
        if self.engine == "command" and not (self.serve or self.url or self.offline):
            raise ValueError('engine = "command" needs serve or url')
        if not (self.ready_made or self.revision or self.serve):
            raise ValueError(
                f"say where {self.engine} comes from: pip, conda, binary, image, url or revision"
            )
        return self


class ExperimentFile(Settings):
    """Its other keys are those of `Setup`."""

    question: Question
    title: Label | None = None
    serve_line: str | None = None
    versions: list[Annotated[Label, BeforeValidator(_version)]] = []
    arms: dict[Label, Table] = {}
    features: dict[Label, Table] = {}
    combinations: Literal["pairs", "all"] = "pairs"
    cases: Annotated[dict[str, Case], BeforeValidator(expand_cases), Field(min_length=1)]
    rounds: Annotated[int, Field(ge=1, le=MAX_ROUNDS)] | None = None
    checks: Checks = Checks()
    slo: Slo | None = None
    hourly_price: NonNegativeFloat | None = None
    smallest_change: Annotated[Share, Field(gt=0, lt=1)] = DEFAULT_TOLERANCE

    @model_validator(mode="after")
    def _suits_its_question(self) -> Self:
        for key, questions in ONLY_FOR.items():
            if key in self.model_fields_set and self.question not in questions:
                raise ValueError(f'{key} has no use in the question "{self.question}". Remove it')
        if len(set(self.versions)) < len(self.versions):
            raise ValueError("versions names a version twice")
        if self.question == "features" and not self.features:
            raise ValueError("name each feature in a [features.NAME] table, with the flags that switch it on")
        if self.question == "upgrade" and len(self.versions) < 2:
            raise ValueError('list the version that you run, then the others: versions = ["0.9.2", "0.11.0"]')
        if self.question in ("flags", "engines") and max(1, len(self.arms)) * max(1, len(self.versions)) < 2:
            raise ValueError("give at least two [arms.NAME] tables. The first is the baseline")
        return self

    @model_validator(mode="after")
    def _has_fitting_cases(self) -> Self:
        for name, case in self.cases.items():
            if case.schedule:
                raise ValueError(f'case "{name}" has a schedule. Schedule the whole file, in paceline.toml')
            if self.question != "capacity" and case.capacity:
                raise ValueError(f'case "{name}" searches for a capacity, so set question = "capacity"')
            if self.question == "capacity" and not (case.capacity or self.slo):
                raise ValueError('a capacity needs an SLO to keep, such as slo = "ttft_p99<2s"')
            if self.question == "capacity" and (case.offline or case.command):
                raise ValueError(f'case "{name}" sends no load that a capacity search could raise')
        return self
