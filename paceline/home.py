"""Where local state lives."""

import os
from pathlib import Path

from core.errors import InputError


def home() -> Path:
    """`PACELINE_HOME`, or `paceline` in the user's data folder. It is made if it is missing."""
    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share")
    path = Path(os.environ.get("PACELINE_HOME") or data / "paceline").expanduser().resolve()
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make {path}: {error.strerror}. Set PACELINE_HOME to a folder.") from error
    if not os.access(path, os.W_OK):
        raise InputError(f"Cannot write in {path}. Set PACELINE_HOME to a folder of your own.")
    return path
