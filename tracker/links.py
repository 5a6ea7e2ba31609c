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
