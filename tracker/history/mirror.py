"""A bare copy of a project's repository."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from tracker.history.git import GitError, checked_sha, git
from tracker.history.remote import Remote

FETCH_TIMEOUT_S = 3600
TARGET = "refs/paceline/target"
"""Apart from the branches, which another fetch may be writing."""


@dataclass(frozen=True)
class Mirror:
    path: Path
    cancel: Event | None = None

    def fetch(self, remote: Remote) -> None:
        """Branches and tags, and so no pull request."""
        self.download(remote, "--prune", ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"])

    def fetch_proposal(self, remote: Remote, sha: str, branch: str) -> str | None:
        """Pins one commit, and gives its merge base with `branch`. None if they share no history.

        It is fetched by its sha. A pull request's ref may have moved on, and runners can read the mirror.
        """
        wanted = [f"{checked_sha(sha)}:refs/paceline/{sha}", f"+refs/heads/{branch}:{TARGET}"]
        self.download(remote, "--no-tags", wanted)
        try:
            base = git(self.path, "merge-base", sha, TARGET).strip()
        except GitError:
            return None
        self.pin([base])
        return base

    def download(self, remote: Remote, option: str, refspecs: list[str]) -> None:
        if not (self.path / "refs").exists():
            self.path.mkdir(parents=True, exist_ok=True)
            git(self.path, "init", "--quiet", "--bare")
        command = ["fetch", "--quiet", "--no-write-fetch-head", option]
        remote.run(self.path, command, refspecs, timeout_s=FETCH_TIMEOUT_S, cancel=self.cancel)

    def resolve(self, name: str) -> str | None:
        """The commit that a sha, tag or branch names, however much the name looks like an option."""
        with suppress(GitError, ValueError):
            found = git(self.path, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
            return checked_sha(found.strip())
        return None

    def refs(self, kind: str) -> dict[str, str]:
        """Name to commit, for `heads` or `tags`. An annotated tag gives the commit that it points at."""
        layout = "--format=%(refname:strip=2) %(objecttype) %(objectname) %(*objecttype) %(*objectname)"
        lines = git(self.path, "for-each-ref", layout, f"refs/{kind}").split("\n")
        rows = (line.rstrip(" ").split(" ") for line in lines if line)
        return {row[0]: row[-1] for row in rows if row[-2] == "commit"}

    def first_parents(self, tip: str) -> list[str]:
        """Oldest first. Dates play no part."""
        return git(self.path, "rev-list", "--first-parent", checked_sha(tip), "--").split()[::-1]

    def pin(self, shas: list[str], instead_of: str | None = None) -> None:
        """Keep these commits and their ancestors, whatever happens to the branches that held them."""
        orders = [f"update refs/paceline/{sha} {sha}\n" for sha in map(checked_sha, shas)]
        if instead_of and instead_of not in shas:
            orders.append(f"delete refs/paceline/{checked_sha(instead_of)}\n")
        git(self.path, "update-ref", "--stdin", stdin="".join(orders))
