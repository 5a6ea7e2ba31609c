"""What a commit changed, read from the mirror, so that it can be shown with no forge."""

from dataclasses import dataclass
from pathlib import Path

from tracker.history.git import GitError, git
from tracker.views.projects import NotFound

MOST_FILES = 60
LONGEST_LINE = 400
TIMEOUT_S = 20
SHOW = (
    *("--literal-pathspecs", "show", "--format=", "--diff-merges=first-parent", "--no-renames"),
    *("--no-color", "--no-ext-diff", "--no-textconv", "--no-show-signature"),
)


@dataclass(frozen=True)
class FileDiff:
    path: str
    added: int
    removed: int
    lines: list[str]
    """Its hunks. Empty for a binary file, and for one that there is no room for."""


@dataclass(frozen=True)
class Diff:
    files: list[FileDiff]
    more_files: int


def diff_of(mirror: Path, sha: str, most_lines: int) -> Diff:
    """Against the first parent. Only the files that fit in `most_lines` changed lines are read."""
    try:
        rows = git(
            mirror, *SHOW, "--numstat", "-z", "--end-of-options", sha, "--", timeout_s=TIMEOUT_S
        ).split("\0")[:-1]
        files = []
        for *counts, path in (row.split("\t", 2) for row in rows[:MOST_FILES]):
            added, removed = (int(count) if count.isdigit() else 0 for count in counts)
            fits = 0 < added + removed <= most_lines
            most_lines -= (added + removed) * fits
            files.append(FileDiff(path, added, removed, hunks(mirror, sha, path) if fits else []))
    except GitError as error:
        raise NotFound(f"The tracker's mirror cannot show {sha[:7]}: {error}") from None
    return Diff(files, len(rows) - len(files))


def hunks(mirror: Path, sha: str, path: str) -> list[str]:
    _, start, rest = git(mirror, *SHOW, "--end-of-options", sha, "--", path, timeout_s=TIMEOUT_S).partition(
        "\n@@"
    )
    lines = (start + rest).removeprefix("\n").removesuffix("\n").split("\n") if start else []
    return [line[:LONGEST_LINE].rstrip("\r") + "…" * (len(line) > LONGEST_LINE) for line in lines]
