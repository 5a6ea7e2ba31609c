"""Links to a repository's pages on its forge."""

import re

from core.config import Project
from core.forges import page_of


def web_url(project: Project) -> str | None:
    return project.web_url or page_of(project.repository or "")


def commit_url(web: str | None, sha: str) -> str | None:
    return web and f"{web}/commit/{sha}"


def pull_request(subject: str) -> int | None:
    """The number that a forge writes into the subject of a squashed or merged request."""
    match = re.search(r"^Merge pull request #(\d+)|.*\(#(\d+)\)", subject)
    return int(match[1] or match[2]) if match else None


def pull_request_url(web: str | None, number: int | None) -> str | None:
    """GitHub and Gitea send an issue's address on to the pull request of that number."""
    return f"{web}/issues/{number}" if web and number else None
