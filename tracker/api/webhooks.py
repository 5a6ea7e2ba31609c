"""A delivery is only a hint: to fetch the configured repository, or to ask GitHub about a comment."""

from tempfile import SpooledTemporaryFile
from typing import Literal

from fastapi import APIRouter, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel

from tracker.api.access import TrackerDep
from tracker.context import Tracker
from tracker.forges.calls import post_request
from tracker.forges.comments import request_delivered
from tracker.forges.hooks.delivery import Delivery
from tracker.forges.hooks.known import FORGES, recognise
from tracker.history.sync import hint

KEPT_IN_MEMORY = 1 << 20

router = APIRouter(tags=["webhooks"])


class Receipt(BaseModel):
    status: Literal["fetching", "checking", "ignored"]


@router.post("/webhooks/{project}", status_code=202)
async def receive(project: str, request: Request, tracker: TrackerDep) -> Receipt:
    """For GitHub, GitLab, Gitea and Forgejo, with the project's `webhook_secret`. Redelivery does no harm."""
    settings = tracker.config.projects.get(project)
    if settings is None:
        raise HTTPException(404, "There is no such project. Check the last part of the webhook's URL.")
    if settings.webhook_secret is None:
        raise HTTPException(403, "This project takes no webhooks. Give it a webhook_secret.")
    with SpooledTemporaryFile(KEPT_IN_MEMORY) as body:
        async for chunk in request.stream():
            body.write(chunk)
        delivery = Delivery(request.headers, body)
        return await run_in_threadpool(
            take, tracker, project, settings.webhook_secret.get_secret_value(), delivery
        )


def take(tracker: Tracker, project: str, secret: str, delivery: Delivery) -> Receipt:
    name, event = recognise(delivery)
    if not FORGES[name].is_genuine(delivery, secret):
        raise HTTPException(401, FORGES[name].ADVICE)
    if event in FORGES[name].FETCHING_EVENTS:
        with tracker.database.transaction() as session:
            hint(session, project)
        return Receipt(status="fetching")
    settings = tracker.config.projects[project]
    may_ask = settings.github and (name, event) == ("github", "issue_comment")
    if may_ask and (asked := request_delivered(settings, delivery)):
        with tracker.database.transaction() as session:
            post_request(session, project, asked)
        return Receipt(status="checking")
    # GitLab switches a webhook off when its deliveries keep failing.
    return Receipt(status="ignored")
