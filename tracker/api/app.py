"""Puts the routes together. The dashboard is mounted on the same app afterwards."""

from collections.abc import Callable
from importlib.metadata import version

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from fastapi_offline import FastAPIOffline
from sqlalchemy import select
from sqlalchemy.exc import OperationalError

from core.errors import InputError
from tracker.api import actions, experiments, git_http, projects, webhooks, work
from tracker.api.access import ReadGuard, SessionDep
from tracker.context import Tracker
from tracker.queue.leases import LeaseLost
from tracker.views.projects import NotFound

API = "/api/v1"
METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE"]


def create_app(tracker: Tracker, mount: Callable[[FastAPI], object], *, loopback: bool) -> FastAPI:
    app = FastAPIOffline(
        title="Paceline",
        version=version("paceline"),
        docs_url=f"{API}/docs",
        openapi_url=f"{API}/openapi.json",
        static_url=f"{API}/docs-assets",
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.state.tracker = tracker
    app.get("/healthz")(health)
    app.include_router(webhooks.router)
    app.include_router(git_http.router)
    app.include_router(projects.router, prefix=API)
    app.include_router(actions.router, prefix=API)
    app.include_router(experiments.router, prefix=API)
    app.include_router(work.router, prefix=API)
    # The dashboard answers every path that is left, so the API claims its own first.
    app.api_route("/api/{path:path}", methods=METHODS, include_in_schema=False)(unknown_route)
    answer(app, NotFound, 404)
    answer(app, InputError, 400)
    answer(app, LeaseLost, 409, "This lease is no longer held.")
    answer(app, OperationalError, 503, "The database does not answer. Try again.")
    mount(app)
    app.add_middleware(ReadGuard, tracker=tracker, loopback=loopback)
    return app


def health(session: SessionDep) -> dict[str, str]:
    """503 while the database does not answer."""
    session.execute(select(1))
    return {"status": "ok"}


def unknown_route() -> None:
    raise HTTPException(404, f"There is no such route. They are listed at {API}/docs.")


def answer(app: FastAPI, error_type: type[Exception], status: int, message: str | None = None) -> None:
    def handle(_: Request, error: Exception) -> JSONResponse:
        return JSONResponse({"detail": message or str(error)}, status)

    app.add_exception_handler(error_type, handle)
