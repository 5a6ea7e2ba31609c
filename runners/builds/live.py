"""Questions put to a running engine. None of them raises: an engine may lack any route."""

import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from ssl import SSLContext
from typing import Any
from urllib.parse import urlsplit

import httpx

TIMEOUT_S = 5
SAMPLE = re.compile(r"^([a-zA-Z_:][\w:]*)(?:\{.*\})?[ \t]+(\S+)", re.MULTILINE)


def get_json(url: str, api_key: str | None, path: str) -> dict[str, Any]:
    reply = _get(url, api_key, path)
    try:
        content = reply.json() if reply and reply.is_success else {}
    except ValueError:
        return {}
    return content if isinstance(content, dict) else {}


def get_counters(url: str, api_key: str | None) -> dict[str, float]:
    reply = _get(url, api_key, "/metrics")
    return parse_counters(reply.text) if reply and reply.is_success else {}


def parse_counters(text: str) -> dict[str, float]:
    """Prometheus samples, summed over their labels."""
    # For some days of November 2025, llama.cpp sent the whole page as one JSON string.
    if text.startswith('"'):
        with suppress(ValueError):
            text = json.loads(text)
    totals: dict[str, float] = {}
    for name, written in SAMPLE.findall(text):
        try:
            value = float(written)
        except ValueError:
            continue
        if math.isfinite(value) and not name.endswith(("_bucket", "_created")):
            totals[name] = totals.get(name, 0) + value
    return totals


def answers(url: str, paths: Sequence[str]) -> bool:
    """A refusal for want of a key is an answer too."""
    replies = (_get(url, None, path) for path in paths)
    return any(reply and (reply.is_success or reply.status_code in (401, 403)) for reply in replies)


def _get(url: str, api_key: str | None, path: str) -> httpx.Response | None:
    headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
    try:
        # A proxy named in the environment is for other hosts.
        local = urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1")
        verify = _certificates() if url.startswith("https") else False
        address = url.rstrip("/").removesuffix("/v1") + path
        return httpx.get(address, headers=headers, timeout=TIMEOUT_S, trust_env=not local, verify=verify)
    except (httpx.HTTPError, httpx.InvalidURL, ValueError):
        return None


@cache
def _certificates() -> SSLContext:
    return httpx.create_ssl_context()
