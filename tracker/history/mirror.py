"""A bare copy of a project's repository."""

from dataclasses import dataclass
from pathlib import Path
from threading import Event

from tracker.history.git import git

FETCH_TIMEOUT_S = 3600


@dataclass(frozen=True)
class Mirror:
    path: Path
    cancel: Event | None = None

    def fetch(self, repository: str) -> None:
        if not (self.path / "refs").exists():
            self.path.mkdir(parents=True, exist_ok=True)
            git(self.path, "init", "--quiet", "--bare")
        git(
            self.path,
            *("fetch", "--quiet", "--prune", "--no-write-fetch-head", "--", repository),
            *("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"),
            env={"GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": "120"},
            timeout_s=FETCH_TIMEOUT_S,
            cancel=self.cancel,
        )

    def refs(self, kind: str) -> dict[str, str]:
        """Name to commit, for `heads` or `tags`. An annotated tag gives the commit that it points at."""
        layout = "--format=%(refname:strip=2) %(objecttype) %(objectname) %(*objecttype) %(*objectname)"
        lines = git(self.path, "for-each-ref", layout, f"refs/{kind}").split("\n")
        rows = (line.rstrip(" ").split(" ") for line in lines if line)
        return {row[0]: row[-1] for row in rows if row[-2] == "commit"}

    def first_parents(self, tip: str) -> list[str]:
        """Oldest first. Dates play no part."""
        return git(self.path, "rev-list", "--first-parent", tip, "--").split()[::-1]

    def pin(self, shas: list[str], instead_of: str | None = None) -> None:
        """Keep these commits and their ancestors, whatever happens to the branches that held them."""
        orders = [f"update refs/paceline/{sha} {sha}\n" for sha in shas]
        if instead_of and instead_of not in shas:
            orders.append(f"delete refs/paceline/{instead_of}\n")
        git(self.path, "update-ref", "--stdin", stdin="".join(orders))
