"""What every request passes before any route: the limits, who is calling, and whether they may read."""

import math
import time
from collections.abc import Hashable, Sequence
from dataclasses import replace
from urllib.parse import urlencode

from fastapi import HTTPException
from fastapi.concurrency import run_in_threadpool
from sqlalchemy.exc import OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from core.access import ANONYMOUS, Caller
from tracker.api import limits
from tracker.api.access import CHALLENGE
from tracker.api.errors import NO_DATABASE
from tracker.api.provenance import Arrival, Credential
from tracker.api.rates import Rates
from tracker.context import Tracker
from tracker.sign_ins import SIGN_IN, SIGN_OUT, signed_in
from tracker.tokens import holder_of

ASSETS = "/assets/"
HEALTH = "/healthz"
READS = ("GET", "HEAD", "OPTIONS")
KNOWN_CLIENTS_GET = 10
"""Times the rate of a stranger, since hundreds of runners may share a token."""
A_WRONG_SECRET_COSTS = 10
"""In a stranger's requests."""


class Gate:
    def __init__(self, app: ASGIApp, tracker: Tracker, loopback: bool) -> None:
        self.app = app
        self.tracker = tracker
        self.access = tracker.config.access
        self.loopback = loopback
        self.rates = Rates()
        self.cost_s = 1 / self.access.requests_per_s if self.access.requests_per_s else 0
        self.known: set[Credential] = set()
        """Those that were valid when last shown. It decides only whose rate a request counts against."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close"})
        arrival = Arrival(scope, self.tracker)
        client = self.client_of(arrival)

        async def answer(message: Message) -> None:
            if message.get("status") == 401 and arrival.tries_a_secret:
                self.rates.charge(client, A_WRONG_SECRET_COSTS * self.cost_s, time.monotonic())
            await send(message)

        try:
            self.keep_pace(client)
            if arrival.is_webhook:  # Its signature is its proof.
                receive = limits.limited(receive, arrival.headers, limits.WEBHOOK_BYTES, nesting=False)
            else:
                receive = await self.admit(arrival, receive)
        except HTTPException as error:
            return await refusal(arrival, error)(scope, receive, answer)
        return await self.app(scope, receive, answer)

    def client_of(self, arrival: Arrival) -> tuple[bool, Hashable]:
        """Whether it gets the higher rate, and its name. A flood thus slows no token at its address."""
        if arrival.is_webhook:
            return True, arrival.address
        known = next((each for each in arrival.credentials if each in self.known), arrival.proxy_user)
        return (True, known) if known else (False, arrival.address)

    def keep_pace(self, client: tuple[bool, Hashable]) -> None:
        now = time.monotonic()
        if wait_s := math.ceil(self.rates.wait_s(client, now)):
            raise HTTPException(429, f"Too many requests. Wait {wait_s} s.", {"Retry-After": str(wait_s)})
        self.rates.charge(client, self.cost_s / (KNOWN_CLIENTS_GET if client[0] else 1), now)

    async def admit(self, arrival: Arrival, receive: Receive) -> Receive:
        path = arrival.path
        is_open = path == HEALTH or path.startswith(ASSETS)
        caller = ANONYMOUS if is_open else await self.identify(arrival)
        closed = None if is_open or caller.role else self.why_closed(arrival, caller)
        arrival.scope["state"] = {**arrival.scope.get("state", {}), "caller": caller, "closed": closed}
        if arrival.method not in READS:
            check_sender(arrival, caller)
        if closed and path not in (SIGN_IN, SIGN_OUT):
            advice = f"Send a token as `Authorization: Bearer TOKEN`, or sign in at {SIGN_IN}."
            raise HTTPException(401, f"{closed} {advice}", CHALLENGE)
        is_large = arrival.method not in READS and limits.LARGE.fullmatch(path)
        if is_large and not caller.role:
            raise HTTPException(401, "This takes a token. Send `Authorization: Bearer TOKEN`.", CHALLENGE)
        most_bytes = limits.LARGE_BYTES if is_large else limits.BODY_BYTES
        return limits.limited(receive, arrival.headers, most_bytes, nesting=True)

    async def identify(self, arrival: Arrival) -> Caller:
        if not arrival.credentials:
            return arrival.proxy_user or ANONYMOUS
        try:
            found = await run_in_threadpool(self.first_valid, arrival.credentials)
        except (OperationalError, PoolTimeout):
            if arrival.credentials[0].proof == "cookie" and self.is_open_page(arrival):
                return ANONYMOUS  # The page tells of the outage, and comes back by itself.
            raise HTTPException(503, NO_DATABASE) from None
        # A sign-in proxy may pass on a bearer token of its own.
        if not (found or arrival.proxy_user) and arrival.credentials[0].proof == "token":
            raise HTTPException(401, "That is not a token of this tracker, or it was revoked.", CHALLENGE)
        if found and (found.proof != "password" or not arrival.proxy_user):
            return found
        return arrival.proxy_user or ANONYMOUS

    def first_valid(self, credentials: Sequence[Credential]) -> Caller | None:
        for credential in credentials:
            look_up = signed_in if credential.proof == "cookie" else holder_of
            if caller := look_up(self.tracker.database, credential.secret):
                self.known.add(credential)
                # A browser sends a password by itself, whichever page asks.
                is_password = credential.proof == "password"
                return replace(caller, role="viewer", proof="password") if is_password else caller
            self.known.discard(credential)
        return None

    def is_open_page(self, arrival: Arrival) -> bool:
        return not arrival.path.startswith("/api/") and not self.why_closed(arrival, ANONYMOUS)

    def why_closed(self, arrival: Arrival, caller: Caller) -> str | None:
        """To a caller with no role. None if anybody may read."""
        proxy, reading = self.access.proxy, self.access.reading
        if reading is None and self.loopback and not proxy and arrival.is_local():
            return None
        if (reading == "public" or (proxy and proxy.user_header)) and not arrival.has_own_name:
            return f'"{arrival.host}" is not among this tracker\'s names, which [access] hosts lists.'
        if reading == "public":
            return None
        return f"{caller.name} has no role on this tracker." if caller.name else "This tracker is private."


def check_sender(arrival: Arrival, caller: Caller) -> None:
    """A browser adds its cookies, a proxy's too, to a request that any page makes."""
    must_be_own = caller.proof in ("cookie", "proxy") or (arrival.sender and caller.proof != "token")
    if must_be_own and arrival.sender != "own":
        raise HTTPException(403, "This did not come from the tracker's own pages. A script sends a token.")


def refusal(arrival: Arrival, error: HTTPException) -> Response:
    """A person who follows a link gets the page to sign in."""
    wants_a_page = arrival.method == "GET" and "text/html" in arrival.headers.get("accept", "")
    if error.status_code == 401 and wants_a_page and arrival.path != SIGN_IN:
        query = arrival.scope["query_string"].decode("latin-1")
        path = arrival.scope.get("raw_path", b"/").decode("latin-1")
        return RedirectResponse(f"{SIGN_IN}?{urlencode({'next': f'{path}?{query}'.rstrip('?')})}", 303)
    return JSONResponse({"detail": error.detail}, error.status_code, error.headers)
