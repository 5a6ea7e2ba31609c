"""Mounts the pages on the tracker's app."""

import gc
import logging
import re
from importlib.metadata import version

from dash import Dash, Input, Output, dcc, html
from fastapi import FastAPI
from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dashboard import downloads
from dashboard.address import Address
from dashboard.parts import Node
from dashboard.routes import apology, render, route
from dashboard.shell import ASSETS, POLICY, SHELL
from tracker.context import Tracker

PLOTLY = f"/_plotly/{version('plotly')}.js"
UNUSED_SCRIPT = re.compile("/deps/polyfill@|/dash_table/")

log = logging.getLogger(__name__)


class LeanDash(Dash):
    def interpolate_index(self, **parts: str) -> str:  # type: ignore[override]
        """Without the scripts that no page uses."""
        scripts = [line for line in parts["scripts"].splitlines() if not UNUSED_SCRIPT.search(line)]
        parts["scripts"] = "\n".join(scripts)
        return str(super().interpolate_index(**parts))  # type: ignore[no-untyped-call]


def mount(app: FastAPI, tracker: Tracker) -> None:
    """Dash gets an app of its own below the tracker's, so that its middleware stays out of the API."""
    pages = FastAPI(openapi_url=None)
    dash = LeanDash(
        __name__,
        server=pages,  # type: ignore[arg-type]
        assets_folder=str(ASSETS),
        index_string=SHELL.replace("{%root%}", f'data-plotly="{PLOTLY}"'),
        title="Paceline",
        update_title="",
    )
    dash.layout = html.Div([dcc.Location(id="address"), dcc.Store(id="refresh"), html.Div(id="view")])

    @dash.callback(
        Output("view", "children"),
        Input("address", "pathname"),
        Input("address", "search"),
        Input("refresh", "data"),
    )
    async def show(path: str | None, search: str | None, _: object) -> Node:
        address = Address.parse(path or "/", search or "")
        try:
            # Dash would run a plain function on the event loop, and hold up the runners.
            return await run_in_threadpool(render, tracker, address)
        except Exception:
            log.exception("The page %s failed", address)
            return apology(
                "This page failed", "That is a fault in Paceline. The tracker's log has the details."
            )

    app.include_router(downloads.router, include_in_schema=False)
    app.mount("/", one_index(pages))
    # A long history's rows set off full collections, which need not search all that was imported.
    gc.freeze()


def one_index(pages: ASGIApp) -> ASGIApp:
    """Every page's address gets Dash's index, with a policy that keeps the browser to this host."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"].startswith(("/_dash-", "/assets/")):
            return await pages(scope, receive, send)

        async def amended(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["Content-Security-Policy"] = f"{POLICY}; frame-ancestors 'none'"
                message["status"] = message["status"] if route(scope["path"]) else 404
            await send(message)

        return await pages({**scope, "path": "/"}, receive, amended)

    return serve
