"""Calls a tracker's API for a command's `--server`."""

import os
from typing import Any
from urllib.parse import urlsplit

import httpx

from core.access import is_loopback
from core.errors import InputError
from core.leases import token_file
from core.settings import check_web_url
from paceline.home import home
from runners.agent.client import Unreachable, detail

TRY_LATER = (408, 429)


class RemoteTracker:
    def __init__(self, server: str, role: str, timeout_s: float) -> None:
        """`role` is the least that the command's token needs."""
        try:
            self.url = check_web_url(server if "://" in server else f"http://{server}")
        except ValueError as error:
            raise InputError(f"--server: {error}.") from None
        headers = {"Authorization": f"Bearer {_token(self.url, role)}"}
        timeout = httpx.Timeout(timeout_s, connect=10)
        self.http = httpx.Client(base_url=f"{self.url}/api/v1", headers=headers, timeout=timeout)

    def project_names(self) -> list[str]:
        return [project["name"] for project in self.call("GET", "/projects").json()["items"]]

    def call(self, method: str, path: str, *, is_json: bool = True, **options: Any) -> httpx.Response:
        try:
            response = self.http.request(method, path, **options)
        except httpx.TransportError as error:
            raise Unreachable(
                f"Cannot reach the tracker at {self.url}: {error or type(error).__name__}"
            ) from None
        if response.status_code >= 500 or response.status_code in TRY_LATER:
            raise Unreachable(
                f"The tracker at {self.url} answered {response.status_code}: {detail(response)}"
            )
        if not response.is_success:
            raise InputError(f"The tracker at {self.url} refused: {detail(response)}")
        if is_json and "json" not in response.headers.get("content-type", ""):
            raise InputError(f"{self.url} does not answer like a tracker. Check --server.")
        return response


def _token(url: str, role: str) -> str:
    """The token of this machine's own tracker goes to no other machine."""
    path, token = token_file(home(), "admin"), os.environ.get("PACELINE_TOKEN", "").strip()
    if not token and is_loopback(urlsplit(url).hostname or "") and path.exists():
        token = path.read_text(errors="replace").strip()
    if not (token and token.isascii() and token.isprintable()):
        raise InputError(
            "--server needs a token in PACELINE_TOKEN. "
            f"On the tracker's machine, `paceline token create NAME --role {role}` makes one."
        )
    return token
