"""The dashboard's addresses. Emails carry them, so they are kept for good."""

from urllib.parse import urlencode

RUNNERS = "/runners"


def regression_path(id: int) -> str:
    return f"/regressions/{id}"


def chart_path(project: str, branch: str, testbed: str, case: str | None = None) -> str:
    query = {"branch": branch, "testbed": testbed} | ({"case": case} if case else {})
    return f"/projects/{project}?{urlencode(query)}"
