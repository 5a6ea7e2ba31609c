"""Runs git, and reads commits from it."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path
from threading import Event

from core.errors import PacelineError

LATEST_TIME = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


class GitError(PacelineError):
    pass


@dataclass(frozen=True)
class GitCommit:
    sha: str
    subject: str
    author: str
    author_email: str
    committed_at: datetime
    files: list[str]


def environment() -> dict[str, str]:
    """Without what a git hook would have set, which points at another repository."""
    foreign = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_QUARANTINE_PATH")
    kept = {name: value for name, value in os.environ.items() if name not in foreign}
    return kept | {"GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}


def git(
    folder: Path,
    *arguments: str,
    stdin: str = "",
    env: Mapping[str, str] | None = None,
    timeout_s: float = 300,
    cancel: Event | None = None,
) -> str:
    try:
        process = subprocess.Popen(
            ["git", "-C", str(folder), *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment() | dict(env or {}),
            start_new_session=True,  # With no terminal, ssh fails instead of asking for a password.
        )
    except FileNotFoundError as error:
        raise GitError("Paceline needs git. Install it, and put it on the PATH.") from error
    try:
        output, errors = wait(process, stdin.encode(), timeout_s, cancel or Event())
    finally:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGTERM)
            process.communicate()
    if process.returncode:
        lines = errors.decode(errors="replace").strip().splitlines() or [f"git {arguments[0]} failed"]
        line = next((line for line in lines if line.startswith(("fatal:", "error:"))), lines[-1])
        raise GitError(without_password(line.removeprefix("fatal: ").removeprefix("error: ")))
    return output.decode(errors="replace")


def wait(
    process: subprocess.Popen[bytes], stdin: bytes, timeout_s: float, cancel: Event
) -> tuple[bytes, bytes]:
    deadline = time.monotonic() + timeout_s
    with suppress(subprocess.TimeoutExpired):
        return process.communicate(stdin, timeout_s if stdin else 0.2)
    while time.monotonic() < deadline and not cancel.is_set():
        with suppress(subprocess.TimeoutExpired):
            return process.communicate(timeout=0.2)
    raise GitError(f"git gave no answer in {timeout_s:.0f} s")


def without_password(text: str) -> str:
    return re.sub(r"(https?://)[^/\s]*@", r"\1", text)


def read_commits(repository: Path, shas: Sequence[str]) -> Iterator[GitCommit]:
    """Each with the paths that differ from its first parent."""
    if not shas:
        return
    output = git(
        repository,
        *("log", "--no-walk=unsorted", "--stdin", "-z", "--format=%x00%H%x00%s%x00%an%x00%ae%x00%ct"),
        *("--name-only", "--no-renames", "--diff-merges=first-parent", "--root", "--no-show-signature"),
        stdin="\n".join(shas) + "\n",
    )
    fields = iter(output.split("\0")[1:])
    for sha in fields:
        subject, author, email, seconds = (next(fields) for _ in range(4))
        files = [path.removeprefix("\n") for path in takewhile(bool, fields)]
        committed_at = datetime.fromtimestamp(min(int(seconds or 0), LATEST_TIME), UTC)
        yield GitCommit(sha, subject, author, email, committed_at, files)
