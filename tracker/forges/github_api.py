"""The few calls of GitHub's REST API that Paceline makes."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import Any
from urllib.parse import quote

import httpx

from core.config import Project
from core.errors import PacelineError
from core.forges import full_name, github_api
from tracker.history.forge import web_url
from tracker.notify.failures import Refused
from tracker.notify.web import call

PAGE = 100
FIXES = {
    301: "The repository has moved: change its address in the configuration",
    307: "The repository has moved: change its address in the configuration",
    401: "Renew github.token",
    403: "Let github.token write the repository's commit statuses and pull requests",
    404: "Check the repository's address, github.api_url, and that github.token may see the repository",
}


class GitHubApi:
    def __init__(self, project: Project) -> None:
        assert project.github, "Only a project with a github table has calls to make."
        page = web_url(project) or ""
        self.name = full_name(page)
        self.root = project.github.api_url or github_api(page)
        self.token = project.github.token

    def own_login(self) -> str:
        return str(self.ask("GET", f"{self.root}/user")["login"])

    def may_write(self, login: str) -> bool:
        """`maintain` and custom roles are told as the plain permission that they amount to."""
        access = self.find(f"collaborators/{quote(login, safe='')}/permission")
        return access is not None and access["permission"] in ("admin", "write")

    def get(self, path: str) -> Any:
        return self.send("GET", path)

    def find(self, path: str) -> Any:
        """None where there is no such thing."""
        try:
            return self.get(path)
        except Refused as refusal:
            if refusal.status != httpx.codes.NOT_FOUND:
                raise
            return None

    def each(self, path: str) -> Iterator[Any]:
        for page in count(1):
            items = self.get(f"{path}?per_page={PAGE}&page={page}")
            yield from items
            if len(items) < PAGE:
                return

    def send(self, method: str, path: str, document: object = None) -> Any:
        """`path` is within the repository."""
        return self.ask(method, f"{self.root}/repos/{self.name}/{path}".rstrip("/"), document)

    def ask(self, method: str, url: str, document: object = None) -> Any:
        headers = {
            "Accept": "application/vnd.github+json",
            "Authorization": f"Bearer {self.token.get_secret_value()}",
        }
        body = None if document is None else json.dumps(document).encode()
        try:
            return call("GitHub", method, url, body, headers, reason).json()
        except Refused as refusal:
            fix = FIXES.get(refusal.status or 0)
            raise Refused(f"{refusal} {fix}." if fix else str(refusal), refusal.status) from None
        except ValueError:
            raise Refused(f"{self.root} does not answer in JSON. Check github.api_url.") from None


def reason(response: httpx.Response) -> str:
    with suppress(ValueError, KeyError, TypeError):
        return str(response.json()["message"])
    return response.reason_phrase


def check_access(project: Project) -> str:
    """Nothing is posted, so a fine-grained token's own permissions go untested."""
    github = GitHubApi(project)
    login = github.own_login()
    if not github.get("").get("permissions", {}).get("push"):
        raise PacelineError(f"github.token belongs to {login}, who needs write access to {github.name}.")
    return f"The token belongs to {login}, who may write to {github.name}. Nothing was posted."
