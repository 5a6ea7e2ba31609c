"""What a route asks for: the tracker, a transaction, the caller, and the role that the caller must hold."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import quote

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPBearer
from sqlalchemy.orm import Session

from core.access import Caller
from tracker.context import Tracker

CHALLENGE = {"WWW-Authenticate": "Bearer"}
bearer = HTTPBearer(auto_error=False)
"""Only for the OpenAPI document. The gate has read the header already."""

log = logging.getLogger(__name__)


# FastAPI would wait for a thread to call each dependency that is not async.
async def tracker_of(request: Request) -> Tracker:
    tracker: Tracker = request.app.state.tracker
    return tracker


async def caller_of(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


TrackerDep = Annotated[Tracker, Depends(tracker_of)]
CallerDep = Annotated[Caller, Depends(caller_of)]


def session_of(tracker: TrackerDep) -> Iterator[Session]:
    with tracker.database.transaction() as session:
        yield session


SessionDep = Annotated[Session, Depends(session_of, scope="function")]


@dataclass(frozen=True)
class Requirement:
    roles: tuple[str, ...]

    async def __call__(self, request: Request, _: Annotated[object, Depends(bearer)]) -> None:
        caller = await caller_of(request)
        if not any(map(caller.may, self.roles)):
            raise self.refusal(caller)
        if "runner" not in self.roles:
            log.info("%s asks for %s %s", caller.name, request.method, quote(request.scope["path"]))

    def refusal(self, caller: Caller) -> HTTPException:
        advice = f"Send a token with the role {' or '.join(self.roles)} as `Authorization: Bearer TOKEN`."
        if caller.role is None:
            return HTTPException(401, f"This takes a token. {advice}", CHALLENGE)
        if caller.proof == "password":
            return HTTPException(401, f"A token that comes as a password can only read. {advice}", CHALLENGE)
        return HTTPException(403, f"A {caller.role} cannot do this. {advice}")


def requires(*roles: str) -> Requirement:
    """Any one of these, or admin. Every route that changes something depends on one."""
    return Requirement(roles)
