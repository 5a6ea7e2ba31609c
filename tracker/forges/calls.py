"""The calls to GitHub as they wait in the outbox, and how each gets there."""

import secrets
from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter
from sqlalchemy.orm import Session

from core.config import DEFAULT_TESTBED
from core.prose import printable
from reports.pull_requests import State
from tracker.notify.posting import post

LONGEST_DESCRIPTION = 140


class Status(BaseModel):
    call: Literal["status"] = "status"
    sha: str
    context: str
    state: State
    description: str
    target_url: str


class Comment(BaseModel):
    call: Literal["comment"] = "comment"
    number: int
    text: str


class Request(BaseModel):
    """A delivery says that someone asked for a pull request. It counts once GitHub says so too."""

    call: Literal["request"] = "request"
    number: int
    comment_id: int
    asker: str
    sha: str | None


Call = Status | Comment | Request
CALL: TypeAdapter[Call] = TypeAdapter(Annotated[Call, Field(discriminator="call")])


def github_channel(project: str) -> str:
    return f"github/{project}"


def context_of(project: str, testbed: str, *, pull_request: bool = False) -> str:
    """A commit may be both tracked and a pull request's head, so each has a status of its own."""
    parts = ["paceline", project, testbed != DEFAULT_TESTBED and testbed, pull_request and "pull-request"]
    return "/".join(part for part in parts if part)


def fitted(description: str) -> str:
    """GitHub takes 140 characters, and none that needs four bytes."""
    text = "".join(c for c in printable(description) if c <= "\uffff")
    return text if len(text) <= LONGEST_DESCRIPTION else f"{text[: LONGEST_DESCRIPTION - 1]}…"


def post_status(session: Session, project: str, status: Status) -> None:
    post_latest(session, project, f"The status {status.context} of {status.sha}", status)


def post_comment(session: Session, project: str, comment: Comment) -> None:
    post_latest(session, project, f"The comment on pull request {comment.number}", comment)


def post_latest(session: Session, project: str, topic: str, call: Call) -> None:
    """The caller holds the project's lock, so the later message is the later word."""
    body = CALL.dump_json(call)
    post(session, github_channel(project), secrets.token_hex(12), topic, body, topic=topic, replaceable=True)


def post_request(session: Session, project: str, request: Request) -> None:
    key, topic = f"comment {request.comment_id}", f"A request on pull request {request.number}"
    post(session, github_channel(project), key, topic, CALL.dump_json(request), topic=topic)
