"""HTTP calls to channels and forges. An address can be a secret, so no error and no log repeats it."""

import logging
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cache
from urllib.parse import urlsplit

import httpx

from core.errors import PacelineError
from core.prose import sentence
from tracker.notify.failures import Refused, Throttled

TIMEOUT_S = 20
UNSTATED_WAIT_S = 60
LONGEST_WAIT_S = 3700
"""GitHub's limits start afresh every hour."""


@cache
def client() -> httpx.Client:
    logging.getLogger("httpx").setLevel(logging.WARNING)  # It logs each address.
    return httpx.Client(timeout=TIMEOUT_S, headers={"User-Agent": "Paceline"})


def error_code(response: httpx.Response) -> str:
    """Such as Slack's `no_service`. A longer answer may quote the address."""
    code = response.text.strip()
    return code if re.fullmatch(r"[a-z_]{1,60}", code) else response.reason_phrase


def call(
    who: str,
    method: str,
    url: str,
    body: bytes | None = None,
    headers: Mapping[str, str] | None = None,
    reason: Callable[[httpx.Response], str] = error_code,
) -> httpx.Response:
    """Gives only a success. A redirect is not followed, since it would lose the body or move a token."""
    response = request(who, method, url, body, {"Content-Type": "application/json", **(headers or {})})
    if response.is_success:
        return response
    problem = sentence(f"{who} answered {response.status_code}: {reason(response)[:300]}")
    if (wait_s := asked_wait_s(response)) is not None:
        raise Throttled(problem, min(max(wait_s, 1), LONGEST_WAIT_S))
    if response.is_server_error or response.status_code == httpx.codes.REQUEST_TIMEOUT:
        raise PacelineError(problem)
    raise Refused(problem, response.status_code)


def request(
    who: str, method: str, url: str, body: bytes | None = None, headers: Mapping[str, str] | None = None
) -> httpx.Response:
    try:
        return client().request(method, url, content=body, headers=headers)
    except (httpx.InvalidURL, UnicodeError):
        raise Refused(f"{who} has an address that cannot be called.") from None
    except httpx.HTTPError as error:
        cause = str(error).replace(urlsplit(url).hostname or url, "its host") or type(error).__name__
        raise PacelineError(sentence(f"{who} cannot be reached: {cause}")) from None


def asked_wait_s(response: httpx.Response) -> float | None:
    """None unless it is a rate limit, which GitHub may answer with 403. Times are by the server's clock."""
    if response.status_code not in (403, 429, 503):
        return None
    headers = response.headers
    now = time_of(headers.get("date", "")) or datetime.now(UTC).timestamp()
    after, reset = headers.get("retry-after", ""), headers.get("x-ratelimit-reset", "")
    with suppress(ValueError):
        return int(after)
    if then := time_of(after):
        return then - now
    if headers.get("x-ratelimit-remaining") == "0":
        with suppress(ValueError):
            return int(reset) - now + 1
    limited = response.status_code == 429 or "rate limit" in response.text.lower()
    return UNSTATED_WAIT_S if limited else None


def time_of(http_date: str) -> float | None:
    try:
        return parsedate_to_datetime(http_date).replace(tzinfo=UTC).timestamp()
    except (ValueError, OverflowError):
        return None
