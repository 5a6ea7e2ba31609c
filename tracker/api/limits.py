"""How large and how deep a request's body may be. It is refused as it arrives, and never held here."""

import re
from collections.abc import Iterable
from itertools import accumulate

from fastapi import HTTPException
from starlette.datastructures import Headers
from starlette.types import Message, Receive

MIB = 1 << 20
BODY_BYTES = MIB
WEBHOOK_BYTES = 26 * MIB
LARGE_BYTES = 64 * MIB
LARGE = re.compile(r"/api/v1/jobs/[^/]+/report|/api/v1/projects/[^/]+/results|/git/.*")
"""The routes that take a large body, from a caller with a role."""
DEEPEST = 64
LOG_CHARACTERS = 1_000_000

NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


class Nesting:
    """Follows the depth of JSON, a piece at a time."""

    def __init__(self) -> None:
        self.depth = 0
        self.in_string = 0
        self.escape = b""

    def deepest_in(self, piece: bytes) -> int:
        text = (self.escape + piece).replace(b"\\\\", b"")
        self.escape = b"\\" if text.endswith(b"\\") else b""
        parts = text.replace(b'\\"', b"").translate(None, NOT_STRUCTURE).split(b'"')
        brackets = b"".join(parts[self.in_string :: 2]).translate(STEPS)
        deepest = max(accumulate(memoryview(brackets).cast("b"), initial=self.depth))
        self.depth += 2 * brackets.count(1) - len(brackets)
        self.in_string ^= (len(parts) - 1) % 2
        return deepest


def limited(receive: Receive, headers: Headers, most_bytes: int, *, nesting: bool) -> Receive:
    """Raises at once where the length is told, and else when the route has read too much."""
    told = headers.get("content-length", "")
    if told.isdecimal() and (len(told) > 18 or int(told) > most_bytes):
        raise too_large(most_bytes)
    size, depth = 0, Nesting()
    is_json = "json" in headers.get("content-type", "").lower()

    async def receive_within_limits() -> Message:
        nonlocal size, is_json
        message = await receive()
        piece = message.get("body", b"")
        is_json = is_json or (size == 0 and piece.lstrip().startswith((b"{", b"[")))
        if (size := size + len(piece)) > most_bytes:
            raise too_large(most_bytes)
        if nesting and is_json and depth.deepest_in(piece) > DEEPEST:
            raise too_deep()
        return message

    return receive_within_limits


def too_large(most_bytes: int) -> HTTPException:
    return HTTPException(413, f"This body is too large. The route takes {most_bytes // MIB} MiB at most.")


def too_deep() -> HTTPException:
    return HTTPException(413, f"This body is nested too deeply. It may have {DEEPEST} levels.")


def refuse_long_logs(logs: Iterable[str]) -> None:
    """Paceline's own runners send only a log's start and end, which is far less."""
    if any(len(log) > LOG_CHARACTERS for log in logs):
        raise HTTPException(413, f"A launch's log may have {LOG_CHARACTERS:,} characters. Send its end only.")
