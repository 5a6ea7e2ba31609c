"""What a report is made of. Every string in it is plain text."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from core.statistics.comparison import Verdict

Tone = Literal["good", "bad", "faint"]


@dataclass(frozen=True)
class Cell:
    text: str
    tone: Tone | None = None


@dataclass(frozen=True)
class Table:
    headings: Sequence[str]
    rows: Sequence[Sequence[Cell | str]]
    numbers: range = range(0)
    """The columns that align to the right."""

    def cells(self) -> list[list[Cell]]:
        return [[cell if isinstance(cell, Cell) else Cell(cell) for cell in row] for row in self.rows]


@dataclass(frozen=True)
class Tile:
    text: str
    speed_up: float | None = None
    """None for something that failed."""


@dataclass(frozen=True)
class HeatMap:
    description: str
    rows: Sequence[str]
    columns: Sequence[str]
    tiles: Sequence[Sequence[Tile | None]]


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    label: str = ""
    hollow: bool = False


@dataclass(frozen=True)
class Curves:
    description: str
    x_label: str
    y_label: str
    lines: dict[str, list[Dot]]
    limit: float | None = None
    """A level on the y axis that must not be crossed."""
    logarithmic: bool = False


Figure = HeatMap | Curves


@dataclass(frozen=True)
class Section:
    title: str
    lead: str = ""
    table: Table | None = None
    notes: Sequence[str] = ()
    figures: Sequence[Figure] = ()
    commands: dict[str, str] = field(default_factory=dict)
    appendix: bool = False
    """Folded in Markdown and left out of the terminal."""


@dataclass(frozen=True)
class Answer:
    conclusion: str
    sections: list[Section]
    data: dict[str, Any]
    """The question's own part of the JSON document."""
    verdict: Verdict | None = None
    answered: bool = True


@dataclass(frozen=True)
class Report:
    title: str
    subtitle: str
    answer: Answer
    sections: list[Section]
    """The answer's, and those that every report has."""

    def figures(self) -> list[Figure]:
        return [figure for section in self.sections for figure in section.figures]
