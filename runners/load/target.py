"""The server to measure, and its address."""

import re
import ssl
from base64 import b64encode
from dataclasses import dataclass, field
from functools import cache
from urllib.parse import quote, unquote, urlsplit

from core.errors import InputError

ROUTES = {"chat": "/chat/completions", "completions": "/completions"}


@dataclass(frozen=True)
class Target:
    url: str
    model: str | None = None
    """The name that the server knows. By default, the first that it lists."""
    api_key: str | None = field(default=None, repr=False)
    tokenizer: str | None = None
    """A tokenizer.json, a model's folder or a name in the Hugging Face cache. Skipped if it is not there."""


@dataclass(frozen=True)
class Address:
    secure: bool
    host: str
    port: int
    base: str
    """The path that the routes hang from, such as /v1."""
    query: str
    headers: dict[str, str] = field(repr=False)

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == (443 if self.secure else 80) else f"{host}:{self.port}"

    @property
    def origin(self) -> str:
        return f"{'https' if self.secure else 'http'}://{self.authority}"

    def __str__(self) -> str:
        """Without the password or query, which may be secret."""
        return self.origin + self.base


def locate(target: Target, extra_headers: dict[str, str]) -> Address:
    """Takes a bare host and port, a URL with or without /v1, or the whole URL of a route."""
    url = target.url.strip()
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        port, host = parts.port, (parts.hostname or "").encode("idna").decode()
        if parts.scheme not in ("http", "https") or not re.fullmatch(r"[\w.:%-]+", host):
            raise ValueError(url)
    except ValueError:
        raise InputError(f'"{url}" is not a server\'s URL. Write it like http://localhost:8000') from None
    path, routed = re.subn(r"(/chat)?/completions$|/models$", "", parts.path.rstrip("/"))
    if not routed and not re.search(r"/v\d[^/]*(/|$)", path):
        path += "/v1"
    headers = {"user-agent": "paceline", "content-type": "application/json", "accept-encoding": "identity"}
    if key := (target.api_key or "").strip():
        if not (key.isascii() and key.isprintable()):
            raise InputError("The API key must be one line of ASCII.")
        headers["authorization"] = f"Bearer {key}"
    elif parts.username:
        login = unquote(f"{parts.username}:{parts.password or ''}")
        headers["authorization"] = f"Basic {b64encode(login.encode()).decode()}"
    headers |= {name.lower(): value.strip() for name, value in extra_headers.items()}
    secure = parts.scheme == "https"
    query = f"?{quote(parts.query, safe='%=&+,:/')}" if parts.query else ""
    return Address(secure, host, port or (443 if secure else 80), quote(path, safe="/%:@"), query, headers)


@cache
def tls_context() -> ssl.SSLContext:
    """Trusts the system's authorities, or those in SSL_CERT_FILE."""
    return ssl.create_default_context()
