"""A delivery is only a hint to fetch. Nothing in its payload is trusted, or even read."""

import hashlib
import hmac

from fastapi import APIRouter, HTTPException, Request
from fastapi.concurrency import run_in_threadpool

from tracker.api.access import TrackerDep
from tracker.context import Tracker
from tracker.history.sync import hint

LARGEST_PAYLOAD = 26 * 1024 * 1024
FETCHING_EVENTS = ("push", "create", "delete")

router = APIRouter(tags=["webhooks"])


@router.post("/webhooks/{project}", status_code=202)
async def receive(project: str, request: Request, tracker: TrackerDep) -> dict[str, str]:
    """GitHub's webhook, signed with the project's `webhook_secret`. Redelivery does no harm."""
    settings = tracker.config.projects.get(project)
    if settings is None:
        raise HTTPException(404, "There is no such project. Check the last part of the webhook's URL.")
    if settings.webhook_secret is None:
        raise HTTPException(403, "This project takes no webhooks. Give it a webhook_secret.")
    expected = await signature(request, settings.webhook_secret.get_secret_value())
    if not hmac.compare_digest(expected.encode(), request.headers.get("x-hub-signature-256", "").encode()):
        raise HTTPException(
            401, "X-Hub-Signature-256 does not match. Set the project's webhook_secret there."
        )
    if request.headers.get("x-github-event", "push") not in FETCHING_EVENTS:
        return {"status": "ignored"}
    await run_in_threadpool(record_hint, tracker, project)
    return {"status": "fetching"}


async def signature(request: Request, secret: str) -> str:
    digest, size = hmac.new(secret.encode(), digestmod=hashlib.sha256), 0
    async for chunk in request.stream():
        if (size := size + len(chunk)) > LARGEST_PAYLOAD:
            raise HTTPException(413, f"A payload may hold {LARGEST_PAYLOAD:,} bytes.")
        digest.update(chunk)
    return f"sha256={digest.hexdigest()}"


def record_hint(tracker: Tracker, project: str) -> None:
    with tracker.database.transaction() as session:
        hint(session, project)
