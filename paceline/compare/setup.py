"""Which engine, model and cases to compare: from the configuration, or from the checkout itself."""

from pathlib import Path

from pydantic import ValidationError

from core.cases import Case
from core.config import Config, Project
from core.errors import InputError, did_you_mean
from core.mistakes import explain
from engine_under_test.adapters import ADAPTERS
from paceline.compare.revisions import checkout_here
from paceline.configuration import DEFAULT, load_config

QUICK_CASES = {
    "single-user": {"input_tokens": 128, "output_tokens": 64, "concurrency": 1, "requests": 4},
    "multi-user": {
        "input_tokens": 128,
        "output_tokens": 64,
        "concurrency": 8,
        "requests": 16,
        "sampling": "mixed",
    },
}


def find_config(path: Path | None, model: str | None) -> Config:
    checkout = checkout_here()
    candidates = [DEFAULT, *([checkout / DEFAULT] if checkout else [])]
    if found := path or next(filter(Path.exists, candidates), None):
        return load_config(found, secrets=False)
    marked = {name: adapter.marks for name, adapter in ADAPTERS.items() if adapter.marks}
    engine = checkout and next(
        (name for name, marks in marked.items() if any((checkout / mark).exists() for mark in marks)), None
    )
    if not engine:
        raise InputError(
            f"There is no paceline.toml here, and this is not a checkout of {' or '.join(marked)}. "
            "Write one with `paceline init`, or name it with --config."
        )
    if not model:
        raise InputError(f"This is a checkout of {engine}. Name the model to serve with --model.")
    try:
        return Config.model_validate(
            {"projects": {engine: {"engine": engine, "model": model, "cases": QUICK_CASES}}}
        )
    except ValidationError as error:
        raise InputError(explain(error, Config, "paceline compare")) from None


def choose_project(config: Config, name: str | None, model: str | None) -> tuple[str, Project]:
    measured = [key for key, project in config.projects.items() if project.cases]
    if name is not None and name not in config.projects:
        raise InputError(f'There is no project "{name}". {did_you_mean(name, config.projects)}')
    if not measured or name not in (None, *measured):
        lacking = f'The project "{name}" has no' if name else "No project has an"
        raise InputError(f"{lacking} engine and cases, so there is nothing to measure. See `paceline init`.")
    if name is None and len(measured) > 1:
        raise InputError(f"Name the project with --project. {did_you_mean('', measured)}")
    name = name or measured[0]
    project = config.projects[name]
    if model:
        model = str(Path(model).resolve()) if Path(model).exists() else model
        project = project.model_copy(update={"model": model, "tokenizer": project.tokenizer_for(model)})
    return name, project


def choose_cases(project: Project, testbed: str, names: list[str]) -> dict[str, Case]:
    """The name of a case that expands stands for all its values."""
    if testbed not in project.testbeds:
        raise InputError(f'The project has no testbed "{testbed}". {did_you_mean(testbed, project.testbeds)}')
    cases = project.cases_on(testbed)
    chosen: dict[str, Case] = {}
    for name in names or cases:
        matching = {key: case for key, case in cases.items() if name in (key, key.partition("[")[0])}
        if not matching:
            raise InputError(f'There is no case "{name}". {did_you_mean(name, cases)}')
        chosen |= matching
    return chosen
