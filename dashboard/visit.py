"""What a page is given, and what it gives back."""

from dataclasses import dataclass

from core.access import ANONYMOUS, Caller
from dashboard.address import Address
from dashboard.parts import Node
from tracker.context import Tracker
from tracker.history import forge
from tracker.views.projects import LineKey, find_line
from tracker.views.reading import Session


@dataclass(frozen=True)
class Visit:
    tracker: Tracker
    session: Session
    address: Address
    caller: Caller = ANONYMOUS
    static: bool = False
    """The page is written to a file, and will have no tracker behind it."""

    def line(self, project: str, branch: str | None = None, testbed: str | None = None) -> LineKey:
        """By default, the one in the address."""
        branch, testbed = branch or self.address.get("branch"), testbed or self.address.get("testbed")
        return find_line(self.session, self.tracker.config, project, branch, testbed)

    def forge_url(self, project: str, sha: str) -> str | None:
        settings = self.tracker.config.projects.get(project)
        return forge.commit_url(forge.web_url(settings), sha) if settings and settings.repository else None


@dataclass(frozen=True)
class Page:
    title: str
    body: list[Node]
    project: str | None = None
    restless: bool = False
    """It shows a live log or status, so it is drawn again every few seconds."""
