"""What becomes of an experiment's report: four files, and one format on the terminal."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from core.errors import InputError
from reports.experiments.files import FORMATS, Outcome
from reports.experiments.formats import for_terminal

MarkdownOption = Annotated[bool, typer.Option("--markdown", help="Print the report for a pull request.")]
FolderOption = Annotated[
    Path | None, typer.Option("--output", metavar="DIR", help="Write the HTML, Markdown, CSV and JSON here.")
]


@dataclass(frozen=True)
class Output:
    as_json: bool
    markdown: bool
    folder: Path | None

    def prepare(self) -> None:
        """Before anything is measured."""
        if self.as_json and self.markdown:
            raise InputError("Give --json or --markdown, not both. --output writes every format.")
        if self.folder:
            try:
                self.folder.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise InputError(
                    f"--output: cannot make the folder {self.folder}: {error.strerror}."
                ) from None

    @property
    def printed(self) -> str | None:
        """The name of the file that goes to standard output, if any does."""
        return "report.json" if self.as_json else "report.md" if self.markdown else None

    def deliver(self, outcome: Outcome, own_folder: Path) -> None:
        texts = {name: each.write(outcome) for name, each in FORMATS.items()}
        if self.printed:
            print(texts[self.printed], end="")
        else:
            Console(highlight=False).print(for_terminal(outcome.report))
        write(texts, own_folder)
        if self.folder:
            write(texts, self.folder)
        print(
            f"Report: {(self.folder or own_folder) / 'report.html'} (also .md, .csv and .json)",
            file=sys.stderr,
        )


def write(texts: dict[str, str], folder: Path) -> None:
    try:
        for name, text in texts.items():
            (folder / name).write_text(text, encoding="utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"Cannot write {error.filename or folder}: {error.strerror}.") from None
