"""Just enough HTTP, so that the benchmark's own client leaves the processor to the tracker."""

import asyncio
import json
import re
from collections.abc import Mapping
from typing import Any


class Refused(Exception):
    pass


async def post(port: int, path: str, body: bytes, headers: Mapping[str, str]) -> Any:
    """On a new connection, as a forge delivers."""
    fields = {"Host": f"127.0.0.1:{port}", "Content-Type": "application/json", "Content-Length": len(body)}
    head = "".join(f"{name}: {value}\r\n" for name, value in {**fields, **headers}.items())
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        writer.write(f"POST {path} HTTP/1.1\r\n{head}\r\n".encode() + body)
        reply = await reader.readuntil(b"\r\n\r\n")
        length = re.search(rb"(?i)content-length: *(\d+)", reply)
        content = await reader.readexactly(int(length[1])) if length else b""
    finally:
        writer.close()
    if not reply.startswith(b"HTTP/1.1 2"):
        raise Refused(f"{path}: {reply.splitlines()[0].decode()} {content[:300]!r}")
    return json.loads(content) if content else None
