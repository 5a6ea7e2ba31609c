"""The dashboard's addresses. Emails carry them, so they are kept for good."""

from urllib.parse import urlencode

RUNNERS = "/runners"
EXPERIMENTS = "/experiments"


def regression_path(id: int) -> str:
    return f"/regressions/{id}"


def experiment_path(id: int) -> str:
    return f"{EXPERIMENTS}/{id}"


def chart_path(project: str, branch: str, testbed: str, case: str | None = None) -> str:
    query = {"branch": branch, "testbed": testbed} | ({"case": case} if case else {})
    return f"/projects/{project}?{urlencode(query)}"


def commit_path(project: str, sha: str, testbed: str) -> str:
    return f"/projects/{project}/commits/{sha}?{urlencode({'testbed': testbed})}"


def comparison_path(project: str, base: str, head: str, testbed: str) -> str:
    return f"/projects/{project}/compare?{urlencode({'base': base, 'head': head, 'testbed': testbed})}"
