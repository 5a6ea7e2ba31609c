"""Finds the command in a comment, as GitHub delivers it and as its API gives it."""

import re
from typing import Annotated, Literal

from pydantic import AliasPath, BaseModel, Field, ValidationError

from core.config import Project
from core.forges import full_name
from core.pull_requests import asks, sha_asked
from tracker.forges.calls import Request
from tracker.forges.hooks.delivery import Delivery
from tracker.history.forge import web_url


class Remark(BaseModel):
    id: Annotated[int, Field(ge=1, lt=2**63)]
    author: Annotated[str, Field(pattern=r"^[\w\[\]-]{1,100}$", validation_alias=AliasPath("user", "login"))]
    body: str
    issue_url: str

    def request(self) -> Request | None:
        number = re.search(r"/issues/([1-9][0-9]{0,8})$", self.issue_url)
        if not (number and asks(self.body)):
            return None
        return Request(number=int(number[1]), comment_id=self.id, asker=self.author, sha=sha_asked(self.body))


class Event(BaseModel):
    action: Literal["created"]
    """An edit asks for nothing."""
    repository: str = Field(validation_alias=AliasPath("repository", "full_name"))
    pull_request: dict[str, object] = Field(validation_alias=AliasPath("issue", "pull_request"))
    """A plain issue has none."""
    comment: Remark


def request_delivered(project: Project, delivery: Delivery) -> Request | None:
    """An organisation's webhook also tells of its other repositories."""
    try:
        event = Event.model_validate_json(b"".join(delivery.payload()))
    except ValidationError:
        return None
    is_ours = event.repository.lower() == full_name(web_url(project) or "").lower()
    return event.comment.request() if is_ours else None


def request_listed(comment: object) -> Request | None:
    try:
        return Remark.model_validate(comment).request()
    except ValidationError:
        return None
