"""What a server says of itself before any load: its models, its make and its tokenizer."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import httpx

from core.errors import PacelineError
from runners.load.diagnosis import WEB_PAGE, explain, network_fault, sentence, server_message
from runners.load.errors import StallError
from runners.load.target import Address, Target, tls_context
from runners.workloads.tokenizers import ESTIMATE, Tokenizer, local_tokenizer

PATIENCE_S = 30


@dataclass(frozen=True)
class Server:
    address: Address
    model: str
    models: tuple[str, ...] = ()
    make: str = ""
    """`owned_by` in the list of models: vllm, sglang, llamacpp."""
    weights: str = ""
    """Where vLLM loaded the model from."""


def discover(target: Target, address: Address, patience_s: float) -> Server:
    with _client(address, patience_s) as client:
        reply = _call(client, address, f"{address.base}/models")
        if reply.status_code == 404 and address.base.endswith("/v1"):
            bare = replace(address, base=address.base.removesuffix("/v1"))
            if _listed(second := _call(client, bare, f"{bare.base}/models")):
                address, reply = bare, second
    listed = _listed(reply)
    if not listed and not target.model:
        said = server_message(reply.content)
        if reply.status_code in (200, 404, 405, 501) and said != WEB_PAGE:
            raise PacelineError(f"{address}/models lists no model. Check the URL, or name one with --model.")
        raise PacelineError(explain(reply.status_code, f"HTTP {reply.status_code}: {said}", address))
    model = target.model or next(iter(listed))
    entry = listed.get(model) or next(iter(listed.values()), {})
    return Server(address, model, tuple(listed), str(entry.get("owned_by", "")), str(entry.get("root") or ""))


@contextmanager
def open_tokenizer(target: Target, server: Server, patience_s: float) -> Iterator[Tokenizer]:
    """The one given, the server's, or the served model's if it is on this machine, in that order."""
    with _client(server.address, patience_s) as client:
        yield (
            local_tokenizer(target.tokenizer)
            or _remote_tokenizer(client, server)
            or local_tokenizer(server.weights)
            or local_tokenizer(server.model)
            or ESTIMATE
        )


def _remote_tokenizer(client: httpx.Client, server: Server) -> Tokenizer | None:
    path = f"{server.address.base.removesuffix('/v1')}/tokenize"

    def count(text: str) -> int:
        # vLLM and SGLang read `prompt`; llama.cpp reads `content`, and adds no special tokens.
        body = {"model": server.model, "prompt": text, "add_special_tokens": False}
        if server.make not in ("vllm", "sglang"):
            body["content"] = text
        reply = _call(client, server.address, path, body)
        tokens = _document(reply).get("tokens")
        if not isinstance(tokens, list):
            raise PacelineError(sentence(f"The server's tokenizer failed: {server_message(reply.content)}"))
        return len(tokens)

    try:
        return Tokenizer("server", count) if count("one two") else None
    except PacelineError:
        return None


def _client(address: Address, patience_s: float) -> httpx.Client:
    # The load itself ignores proxy variables, so these calls must too.
    return httpx.Client(
        headers=address.headers,
        timeout=min(patience_s, PATIENCE_S),
        verify=tls_context() if address.secure else False,
        trust_env=False,
    )


def _call(client: httpx.Client, address: Address, path: str, body: object = None) -> httpx.Response:
    try:
        return client.request("POST" if body else "GET", address.origin + path + address.query, json=body)
    except httpx.ReadTimeout as error:
        raise StallError(f"{address} did not answer within {client.timeout.read:g} s.") from error
    except (httpx.RemoteProtocolError, httpx.ReadError, httpx.DecodingError) as error:
        hint = "" if address.secure else ", and whether it needs https://"
        raise PacelineError(f"{address} did not answer in HTTP. Check the port{hint}.") from error
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise PacelineError(
            sentence(f"Cannot connect to {address.origin}: {network_fault(error)}")
        ) from error


def _document(reply: httpx.Response) -> dict[str, Any]:
    try:
        document = reply.json() if reply.is_success else {}
    except ValueError:
        return {}
    return document if isinstance(document, dict) else {"data": document}


def _listed(reply: httpx.Response) -> dict[str, dict[str, Any]]:
    entries = _document(reply).get("data")
    if not isinstance(entries, list):
        return {}
    return {str(entry["id"]): entry for entry in entries if isinstance(entry, dict) and entry.get("id")}
