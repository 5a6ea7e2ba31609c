"""Who may do what. On loopback, reading and the dashboard's buttons take no token. All else takes one."""

import base64
import binascii
from collections.abc import Callable, Iterator
from ipaddress import ip_address
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPBearer
from sqlalchemy.orm import Session
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from tracker.context import Tracker
from tracker.tokens import role_of

OWN_PROOF = ("/healthz", "/webhooks/")
PROXY_HEADERS = ("forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-real-ip")
bearer = HTTPBearer(auto_error=False)


def tracker_of(request: Request) -> Tracker:
    tracker: Tracker = request.app.state.tracker
    return tracker


TrackerDep = Annotated[Tracker, Depends(tracker_of)]


def session_of(tracker: TrackerDep) -> Iterator[Session]:
    with tracker.database.transaction() as session:
        yield session


SessionDep = Annotated[Session, Depends(session_of, scope="function")]


def presented_role(tracker: Tracker, headers: Headers, *, basic: bool) -> str | None:
    """A browser sends `basic` credentials by itself, to any page's request, so they never allow a write."""
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if basic and scheme.lower() == "basic":
        try:
            token = base64.b64decode(token).decode().partition(":")[2]
        except (binascii.Error, ValueError):
            return None
    elif scheme.lower() != "bearer":
        return None
    with tracker.database.transaction() as session:
        return role_of(session, token.strip())


def requires(role: str) -> Callable[..., None]:
    def check(request: Request, tracker: TrackerDep, _: Annotated[object, Depends(bearer)]) -> None:
        held = presented_role(tracker, request.headers, basic=False)
        advice = f"Send the token in the tracker's {role}.token as `Authorization: Bearer TOKEN`."
        if held is None:
            raise HTTPException(401, f"No valid token. {advice}", {"WWW-Authenticate": "Bearer"})
        if held not in (role, "admin"):
            raise HTTPException(403, f"A {held} token cannot do this. {advice}")

    return check


def requires_maintainer(
    request: Request, tracker: TrackerDep, credentials: Annotated[object, Depends(bearer)]
) -> None:
    """For the dashboard's buttons, none of which runs anything but the tracked commits."""
    if not is_own_page(request, tracker):
        requires("admin")(request, tracker, credentials)


def is_own_page(request: Request, tracker: Tracker) -> bool:
    """A browser names the page in `Origin`, and no page can give another's. A proxy ends this trust."""
    headers = request.headers
    proxied = any(name in headers for name in PROXY_HEADERS)
    return (
        getattr(request.state, "is_local", False)
        and headers.get("origin") == f"http://{headers['host']}"
        and is_loopback(urlsplit(tracker.url).hostname or "")
        and not proxied
    )


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


class ReadGuard:
    def __init__(self, app: ASGIApp, tracker: Tracker, loopback: bool) -> None:
        self.app = app
        self.tracker = tracker
        self.loopback = loopback

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"].startswith(OWN_PROOF):
            return await self.app(scope, receive, send)
        headers = Headers(scope=scope)
        if self.is_open(headers):
            scope["state"] = {**scope.get("state", {}), "is_local": True}
            return await self.app(scope, receive, send)
        role = await run_in_threadpool(presented_role, self.tracker, headers, basic=True)
        if role:
            return await self.app(scope, receive, send)
        refusal = {"detail": "No valid token. In a browser, give a token as the password, with any name."}
        challenge = {"WWW-Authenticate": 'Basic realm="Paceline"'}
        return await JSONResponse(refusal, 401, challenge)(scope, receive, send)

    def is_open(self, headers: Headers) -> bool:
        """A foreign name for a loopback server means a proxy, or a web page that rebinds its own name."""
        try:
            return self.loopback and is_loopback(urlsplit(f"//{headers.get('host', '')}").hostname or "")
        except ValueError:
            return False
