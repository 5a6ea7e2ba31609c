"""What each failure becomes: a status, and JSON with a `detail`."""

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from psycopg.errors import ProgramLimitExceeded
from sqlalchemy.exc import DataError, OperationalError, StatementError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from starlette.requests import ClientDisconnect

from core.errors import InputError
from tracker.queue.leases import LeaseLost
from tracker.views.projects import NotFound

NO_DATABASE = "The database does not answer. Try again."
UNSTORABLE = (
    "The request holds something that cannot be stored: a NUL character, half of a surrogate pair, "
    "a number out of range, or too long a name."
)
ANSWERS: dict[type[Exception], tuple[int, str | None]] = {
    NotFound: (404, None),
    InputError: (400, None),
    LeaseLost: (409, "This lease is no longer held."),
    ClientDisconnect: (400, "The request was cut off."),
    DataError: (400, UNSTORABLE),
    UnicodeEncodeError: (400, UNSTORABLE),
    ProgramLimitExceeded: (400, UNSTORABLE),
    OperationalError: (503, NO_DATABASE),
    PoolTimeout: (503, NO_DATABASE),
}
"""With no message, the error's own is sent."""
MOST_MISTAKES = 20


def answer_errors(app: FastAPI) -> None:
    for kind in (*ANSWERS, StatementError):
        app.add_exception_handler(kind, answer)
    app.add_exception_handler(RequestValidationError, list_mistakes)


async def answer(_: Request, error: Exception) -> JSONResponse:
    """SQLAlchemy wraps the driver's errors, whose own kind says more."""
    for cause in (getattr(error, "orig", None), error):
        for kind in type(cause).__mro__:
            if kind in ANSWERS:
                status, message = ANSWERS[kind]
                return JSONResponse({"detail": message or encodable(str(error))}, status)
    raise error


async def list_mistakes(_: Request, error: Exception) -> JSONResponse:
    """FastAPI would send the input back too, which may be huge, secret, or not fit for JSON."""
    assert isinstance(error, RequestValidationError)
    mistakes = [
        {
            "type": each["type"],
            "loc": [encodable(step) if isinstance(step, str) else step for step in each["loc"]],
            "msg": encodable(each["msg"]),
        }
        for each in error.errors()[:MOST_MISTAKES]
    ]
    return JSONResponse({"detail": mistakes}, 422)


def encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
