"""Links to a repository's pages on its forge."""

import re

from core.config import Project


def web_url(project: Project) -> str | None:
    """From `https://host/owner/name.git`, `git@host:owner/name` or `ssh://git@host/owner/name`."""
    if project.web_url or not project.repository:
        return project.web_url
    over_http = re.fullmatch(r"(https?)://(?:[^/]*@)?([^/]+)/(.+?)(?:\.git)?/?", project.repository)
    if over_http:
        return "{}://{}/{}".format(*over_http.groups())
    over_ssh = re.fullmatch(r"(?:ssh://)?git@([^/:]+)(?::\d+/|[:/])(.+?)(?:\.git)?/?", project.repository)
    return "https://{}/{}".format(*over_ssh.groups()) if over_ssh else None


def commit_url(web: str | None, sha: str) -> str | None:
    return web and f"{web}/commit/{sha}"


def pull_request(subject: str) -> int | None:
    """The number that a forge writes into the subject of a squashed or merged request."""
    match = re.search(r"^Merge pull request #(\d+)|.*\(#(\d+)\)", subject)
    return int(match[1] or match[2]) if match else None


def pull_request_url(web: str | None, number: int | None) -> str | None:
    """GitHub and Gitea send an issue's address on to the pull request of that number."""
    return f"{web}/issues/{number}" if web and number else None
