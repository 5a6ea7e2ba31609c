"""`paceline restore`."""

from pathlib import Path
from typing import Annotated

import typer

from paceline.home import home
from tracker.archive.restore import restore_home


def command(
    archive: Annotated[Path, typer.Argument(metavar="ARCHIVE", help="A file that `paceline export` wrote.")],
) -> None:
    """Fill an empty installation from an archive. Its tracker must be stopped."""
    manifest = restore_home(home(), archive.expanduser())
    print(f"Restored {manifest.summary()}, as they were at {manifest.created_at:%Y-%m-%d %H:%M} UTC.")
    print("Start `paceline serve` with the configuration file that you had.")
