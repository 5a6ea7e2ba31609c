"""What the checkout in which a CI job runs knows of `--commit`. The tracker may have no repository to ask."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from core.errors import InputError
from core.labels import is_sha
from tracker.history.git import GitError, git
from tracker.imports.batch import Label

HEAD = "HEAD"
LAYOUT = "--format=%H%x00%ct%x00%s%x00%an"


def checked_out(commit: str | None) -> Label | None:
    """A tag is not looked up, since a checkout of something else may have one of the same name."""
    if commit and (commit == HEAD or is_sha(commit)):
        with suppress(GitError, ValueError, OverflowError):
            shown = git(Path(), "log", "-1", "--no-show-signature", LAYOUT, f"{commit}^{{commit}}", "--")
            sha, seconds, subject, author = shown.rstrip("\n").split("\0")
            return Label(sha, 0, datetime.fromtimestamp(int(seconds), UTC), subject, author)
    if commit == HEAD:
        raise InputError("--commit HEAD needs a git checkout as the working folder. Give the sha instead.")
    return None
