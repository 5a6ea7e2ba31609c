"""The flags that settle what a result file leaves open. `import` and `detect` share them."""

import re
from collections.abc import Sequence
from typing import Annotated, cast, get_args

import typer

from core.dates import DateOrder
from core.errors import InputError
from core.imports import Options, RowOrder
from core.metrics import Better
from core.numerals import Decimal
from core.text import tidy

PANEL = "Reading the files"


def _option(help: str, metavar: str | None = None) -> typer.models.OptionInfo:
    return cast(typer.models.OptionInfo, typer.Option(help=help, metavar=metavar, rich_help_panel=PANEL))


Commit = Annotated[str | None, _option("The commit that was measured. A history keeps its own.", "SHA")]
CommitPattern = Annotated[
    str | None, _option("Finds the commit in each file's path, such as 'build-(\\d+)'.", "REGEX")
]
Case = Annotated[str | None, _option("Name the case so. A file's several cases become NAME/....", "NAME")]
DecimalMark = Annotated[Decimal | None, _option("The decimal mark, where 1,234 could be either.")]
Dates = Annotated[DateOrder | None, _option("How to read a date such as 03/04/2025.")]
Order = Annotated[RowOrder | None, _option("Which end of a file is the oldest.")]
Units = Annotated[
    list[str] | None, _option("The unit of a column that states none: ttft=ms, or ms for all.", "NAME=UNIT")
]
Directions = Annotated[
    list[str] | None,
    _option("Which way is better: score=higher, or lower for all that have no direction.", "NAME=WAY"),
]


def options(
    *,
    commit: str | None = None,
    commit_pattern: str | None = None,
    case: str | None = None,
    decimal: Decimal | None = None,
    dates: DateOrder | None = None,
    order: RowOrder | None = None,
    unit: Sequence[str] | None = None,
    better: Sequence[str] | None = None,
) -> Options:
    for flag, text in (("--commit", commit), ("--commit-pattern", commit_pattern), ("--case", case)):
        if text is not None and not tidy(text):
            raise InputError(f"{flag} is empty. If it comes from a variable, check that it is set.")
    try:
        re.compile(commit_pattern or "")
    except re.error as error:
        raise InputError(f"--commit-pattern is not a regular expression: {error}.") from None
    directions = {name: way.lower() for name, way in _by_name("--better", better).items()}
    if wrong := set(directions.values()) - set(get_args(Better)):
        raise InputError(f'--better cannot be "{min(wrong)}". Choose from: {", ".join(get_args(Better))}.')
    return Options(
        commit and tidy(commit),
        commit_pattern,
        case,
        decimal,
        dates,
        order,
        _by_name("--unit", unit),
        cast(dict[str, Better], directions),
    )


def _by_name(flag: str, written: Sequence[str] | None) -> dict[str, str]:
    pairs = {
        name.strip(): value.strip() for name, _, value in (each.rpartition("=") for each in written or ())
    }
    if not all(pairs.values()):
        raise InputError(f"{flag} needs a value after its =.")
    return pairs
