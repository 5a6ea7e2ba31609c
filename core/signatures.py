"""Signatures in the Standard Webhooks scheme, which GitLab sends and Paceline's own webhooks carry."""

import base64
import hashlib
import hmac
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain

ENCODED = "whsec_"


def hmac_sha256(key: bytes, chunks: Iterable[bytes]) -> bytes:
    digest = hmac.new(key, digestmod=hashlib.sha256)
    for chunk in chunks:
        digest.update(chunk)
    return digest.digest()


def standard_signature(secret: str, id: str, timestamp: str, body: Iterable[bytes]) -> str:
    digest = hmac_sha256(key_of(secret), chain([f"{id}.{timestamp}.".encode()], body))
    return f"v1,{base64.b64encode(digest).decode()}"


def key_of(secret: str) -> bytes:
    """The scheme writes a key as `whsec_` and base64. Any other secret is the key itself."""
    if secret.startswith(ENCODED):
        with suppress(ValueError):
            return base64.b64decode(secret.removeprefix(ENCODED) + "==") or secret.encode()
    return secret.encode()
