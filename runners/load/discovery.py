"""What a server says of itself before any load: its models, its make and its tokenizer."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from core.errors import PacelineError
from core.prose import sentence
from runners.load.diagnosis import WEB_PAGE, explain, server_message
from runners.load.inquiries import Answer, Inquirer
from runners.load.target import Address, Target
from runners.workloads.tokenizers import ESTIMATE, Tokenizer, local_tokenizer


@dataclass(frozen=True)
class Server:
    address: Address
    model: str
    models: tuple[str, ...] = ()
    make: str = ""
    """`owned_by` in the list of models: vllm, sglang, llamacpp."""
    weights: str = ""
    """Where vLLM loaded the model from."""

    @property
    def unlisted(self) -> bool:
        """Ollama lists a model with the tag that its name implies."""
        return bool(self.models) and not {self.model, f"{self.model}:latest"} & set(self.models)


def discover(target: Target, address: Address, patience_s: float) -> Server:
    with closing(Inquirer(address, patience_s)) as client:
        reply = client.call(f"{address.base}/models")
        if reply.status == 404 and address.base.endswith("/v1"):
            bare = replace(address, base=address.base.removesuffix("/v1"))
            if _listed(second := client.call(f"{bare.base}/models")):
                address, reply = bare, second
    listed = _listed(reply)
    if not listed and not target.model:
        said = server_message(reply.content)
        if reply.status in (200, 404, 405, 501) and said != WEB_PAGE:
            raise PacelineError(f"{address}/models lists no model. Check the URL, or name one with --model.")
        raise PacelineError(explain(reply.status, f"HTTP {reply.status}: {said}", address))
    model = target.model or next(iter(listed))
    entry = listed.get(model) or next(iter(listed.values()), {})
    return Server(address, model, tuple(listed), str(entry.get("owned_by", "")), str(entry.get("root") or ""))


@contextmanager
def open_tokenizer(target: Target, server: Server, patience_s: float) -> Iterator[Tokenizer]:
    """The one given, the server's, or the served model's if it is on this machine, in that order."""
    with closing(Inquirer(server.address, patience_s)) as client:
        yield (
            local_tokenizer(target.tokenizer)
            or _remote_tokenizer(client, server)
            or local_tokenizer(server.weights)
            or local_tokenizer(server.model)
            or ESTIMATE
        )


def _remote_tokenizer(client: Inquirer, server: Server) -> Tokenizer | None:
    path = f"{server.address.base.removesuffix('/v1')}/tokenize"

    def count(text: str) -> int:
        # vLLM and SGLang read `prompt`; llama.cpp reads `content`, and adds no special tokens.
        body = {"model": server.model, "prompt": text, "add_special_tokens": False}
        if server.make not in ("vllm", "sglang"):
            body["content"] = text
        reply = client.call(path, body)
        tokens = reply.document.get("tokens")
        if not isinstance(tokens, list):
            raise PacelineError(sentence(f"The server's tokenizer failed: {server_message(reply.content)}"))
        return len(tokens)

    try:
        return Tokenizer("server", count) if count("one two") else None
    except PacelineError:
        return None


def _listed(answer: Answer) -> dict[str, dict[str, Any]]:
    entries = answer.document.get("data")
    if not isinstance(entries, list):
        return {}
    return {str(entry["id"]): entry for entry in entries if isinstance(entry, dict) and entry.get("id")}
