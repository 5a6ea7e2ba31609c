"""What a runner and the tracker say to each other."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from core.config import Name
from core.jobs import Job, JobResult
from core.results import Record

LEASE_S = 60
RENEW_S = 10
LONGEST_WAIT_S = 20
"""Well within a lease, after which a runner counts as silent, and within a proxy's patience."""
STOPPED = "stopped"
"""Why a runner is off duty when it has said goodbye."""
Short = Annotated[str, Field(max_length=200)]


def token_file(home: Path, role: str) -> Path:
    return home / f"{role}.token"


class Message(Record, defer_build=False):
    """Built at once, since FastAPI warns of a body whose model is built at the first request."""


class Presence(Message):
    """A runner's request for work. It is also its sign of life."""

    name: Annotated[Name, Field(max_length=200)]
    identity: Short
    testbed: Annotated[Name, Field(max_length=200)]
    hardware: dict[str, str]
    off_duty: str | None = None
    wait_s: Annotated[float, Field(ge=0, le=LONGEST_WAIT_S)] = 0
    """How long the tracker may hold the request, to answer as soon as there is a job."""
    missed_answer: bool = False
    """Its last request got no answer, so a job that it seems to hold never reached it."""


class Lease(Message):
    job_id: int
    token: str
    title: str
    job: Job
    """Each arm's `repository` is relative to the tracker's address."""


class Renewal(Message):
    token: Short
    status: str = ""
    log_tail: str = ""


class Report(Message):
    token: Short
    result: JobResult
