"""Puts the routes together. The dashboard is mounted on the same app afterwards."""

from collections.abc import Callable
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.responses import JSONResponse
from fastapi_offline import FastAPIOffline
from sqlalchemy import select
from starlette.routing import Route, compile_path
from starlette.types import Receive, Scope, Send

from tracker.api import actions, experiments, git_http, imports, projects, webhooks, work
from tracker.api.access import SessionDep
from tracker.api.errors import answer_errors
from tracker.api.gate import HEALTH, Gate
from tracker.api.headers import SecurityHeaders
from tracker.context import Tracker
from tracker.monitoring import metrics
from tracker.monitoring.activity import RequestTimer

API = "/api/v1"
DOCS = f"{API}/docs"


def create_app(tracker: Tracker, mount: Callable[[FastAPI], object], *, loopback: bool) -> FastAPI:
    app = FastAPIOffline(
        title="Paceline",
        version=version("paceline"),
        docs_url=DOCS,
        openapi_url=f"{API}/openapi.json",
        static_url=f"{API}/docs-assets",
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.state.tracker = tracker
    app.get(HEALTH)(health)
    app.include_router(webhooks.router)
    app.include_router(work.router, prefix=API)
    app.include_router(git_http.router)
    app.include_router(projects.router, prefix=API)
    app.include_router(actions.router, prefix=API)
    app.include_router(experiments.router, prefix=API)
    app.include_router(imports.router, prefix=API)
    app.include_router(metrics.router)
    # The dashboard answers every path that is left, so the API claims its own first.
    app.routes.extend(Route(path, NoSuchRoute(app)) for path in ("/api", "/api/{path:path}"))
    answer_errors(app)
    mount(app)
    app.add_middleware(Gate, tracker=tracker, loopback=loopback)
    app.add_middleware(SecurityHeaders, docs_path=DOCS)
    app.add_middleware(RequestTimer)
    return app


def health(session: SessionDep) -> dict[str, str]:
    """503 while the database does not answer."""
    session.execute(select(1))
    return {"status": "ok"}


class NoSuchRoute:
    """A class, since Starlette gives a function only the methods that are listed for it."""

    def __init__(self, app: FastAPI) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        paths = self.app.openapi()["paths"]
        fitting = (path for path in paths if compile_path(path)[0].match(scope["path"]))
        if allowed := ", ".join(sorted({method.upper() for path in fitting for method in paths[path]})):
            response = JSONResponse({"detail": f"This route takes {allowed}."}, 405, {"Allow": allowed})
        else:
            response = JSONResponse({"detail": f"There is no such route. They are listed at {DOCS}."}, 404)
        await response(scope, receive, send)
