"""Sends an experiment to a tracker, waits for its runners, and fetches the reports."""

import json
import os
import sys
import time
from typing import Any
from urllib.parse import quote, urlsplit

import httpx
from rich.console import Console
from rich.markdown import Markdown
from rich.text import Text

from core.config import check_web_url
from core.errors import InputError, PacelineError, did_you_mean
from core.experiments.files import Table
from core.leases import token_file
from paceline.experiment.output import INTERRUPTED, Output, write
from paceline.home import home
from paceline.terminal import interrupt_on_signals
from reports.experiments.files import FORMATS
from reports.experiments.formats import FOLD
from runners.agent.client import Unreachable, detail
from tracker.api.access import is_loopback
from tracker.links import experiment_path

POLL_S = 1


class RemoteExperiment:
    def __init__(self, server: str) -> None:
        try:
            self.url = check_web_url(server if "://" in server else f"http://{server}")
        except ValueError as error:
            raise InputError(f"--server: {error}.") from None
        headers = {"Authorization": f"Bearer {_admin_token(self.url)}"}
        self.http = httpx.Client(base_url=f"{self.url}/api/v1", headers=headers, timeout=120)

    def run(self, document: Table, project: str | None, testbed: str | None, output: Output) -> int:
        """Gives the exit code."""
        path = f"/projects/{quote(project or self._only_project(), safe='')}/experiments"
        query = {"testbed": testbed} if testbed else {}
        id = self._call("POST", path, params=query, content=json.dumps(document, default=str)).json()["id"]
        page = self.url + experiment_path(id)
        print(f"Experiment {id}: {page}", file=sys.stderr)
        interrupt_on_signals()
        try:
            view = self._wait(id)
        except KeyboardInterrupt:
            print(f"It goes on without this command. Follow it or cancel it at {page}", file=sys.stderr)
            return INTERRUPTED
        texts = {name: self._call("GET", f"/experiments/{id}/{name}").text for name in FORMATS}
        if output.printed:
            print(texts[output.printed], end="")
        else:
            Console().print(Markdown(texts["report.md"].partition(FOLD)[0]))
        if output.folder:
            write(texts, output.folder)
        if view["state"] != "finished":
            raise PacelineError(f"Experiment {id} was {view['state']}. {view['status']}".strip())
        return 0 if json.loads(texts["report.json"])["answered"] else 1

    def _only_project(self) -> str:
        names = [project["name"] for project in self._call("GET", "/projects").json()["items"]]
        if len(names) != 1:
            raise InputError(f"Name the project with --project. {did_you_mean('', names)}")
        return str(names[0])

    def _wait(self, id: int) -> dict[str, Any]:
        """A tracker that restarts goes on with the experiment, so it is waited for too."""
        with Console(stderr=True).status("Waiting for a runner", refresh_per_second=2) as status:
            while True:
                try:
                    view: dict[str, Any] = self._call("GET", f"/experiments/{id}").json()
                except Unreachable as error:
                    status.update(Text(str(error)))
                else:
                    if view["state"] not in ("queued", "running"):
                        return view
                    status.update(Text(f"Round {view['round']}: {view['status'] or view['state']}"))
                time.sleep(POLL_S)

    def _call(self, method: str, path: str, **options: Any) -> httpx.Response:
        try:
            response = self.http.request(method, path, **options)
        except httpx.TransportError as error:
            raise Unreachable(
                f"Cannot reach the tracker at {self.url}: {error or type(error).__name__}"
            ) from None
        if response.status_code >= 500:
            raise Unreachable(
                f"The tracker at {self.url} answered {response.status_code}: {detail(response)}"
            )
        if not response.is_success:
            raise InputError(f"The tracker at {self.url} refused: {detail(response)}")
        if "/report." not in path and "json" not in response.headers.get("content-type", ""):
            raise InputError(f"{self.url} does not answer like a tracker. Check --server.")
        return response


def _admin_token(url: str) -> str:
    """The token of this machine's own tracker goes to no other machine."""
    path, token = token_file(home(), "admin"), os.environ.get("PACELINE_TOKEN", "").strip()
    if not token and is_loopback(urlsplit(url).hostname or "") and path.exists():
        token = path.read_text(errors="replace").strip()
    if not (token and token.isascii() and token.isprintable()):
        raise InputError(
            "--server needs a token. Set PACELINE_TOKEN to the content of the tracker's admin.token."
        )
    return token
