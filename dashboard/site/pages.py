"""Follows the links from the overview, and gives a file for each page and chart that they reach."""

import hashlib
import re
from collections.abc import Iterator
from html import escape

from dashboard.address import Address, project_address
from dashboard.charts.download import first_chart_csv
from dashboard.routes import framed, page_at
from dashboard.shell import ASSETS, filled, policy, stylesheets
from dashboard.site.markup import markup
from dashboard.visit import Visit
from tracker.context import Tracker
from tracker.views.reading import Session, reading

INDEX = "index.html"
CHARTS = re.compile(r"/projects/([^/]+)(/chart\.csv)?")
OVERVIEW = Address("/")


def site_files(tracker: Tracker) -> Iterator[tuple[str, bytes]]:
    """Each file's name and content. All lie in one folder, and refer to each other by name."""
    yield from ((path.name, path.read_bytes()) for path in sorted(ASSETS.iterdir()))
    with reading(tracker) as session:
        site = Site(tracker, session)
        while site.waiting:
            address = site.waiting.pop()
            yield site.names[address], site.content(address).encode()


class Site:
    def __init__(self, tracker: Tracker, session: Session) -> None:
        self.tracker, self.session = tracker, session
        self.names = {OVERVIEW: INDEX}
        self.waiting = [OVERVIEW]

    def visit(self, address: Address) -> Visit:
        return Visit(self.tracker, self.session, address, static=True)

    def content(self, address: Address) -> str:
        visit = self.visit(address)
        if (match := CHARTS.fullmatch(address.path)) and match[2]:
            return first_chart_csv(visit, match[1])[1]
        page = page_at(visit)
        return filled(
            root="data-static",
            title=escape(f"{page.title} · Paceline"),
            css=f'<meta http-equiv="Content-Security-Policy" content="{policy()}">\n{stylesheets("")}',
            app_entry=f"<div>{markup(framed(visit, page), self.name, public=True)}</div>",
            scripts="\n".join(f'<script src="{path.name}"></script>' for path in sorted(ASSETS.glob("*.js"))),
        )

    def name(self, href: str) -> str | None:
        """The file for a link, which is then written too. None if only a tracker can show it."""
        path, _, search = href.partition("?")
        if path == "/":
            return INDEX
        if not (match := CHARTS.fullmatch(path)):
            return None
        asked = Address.parse(path, search)
        line = self.visit(asked).line(match[1])
        # Whichever way a link names a page, it gets one file.
        own = {name: asked.get(name) for name in ("case", "metric", "page")}
        address = project_address(
            line.project, match[2] or "", branch=line.branch, testbed=line.testbed, **own
        )
        if address not in self.names:
            words = re.sub(r"[^a-z0-9]+", "-", " ".join([line.project, *filter(None, own.values())]).lower())
            digest = hashlib.sha256(str(address).encode()).hexdigest()[:8]
            self.names[address] = f"{words[:80].strip('-')}-{digest}.{'csv' if match[2] else 'html'}"
            self.waiting.append(address)
        return self.names[address]
