"""What a runner and the tracker say to each other."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from core.config import Name
from core.jobs import Job, JobResult
from core.results import Record

LEASE_S = 60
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
