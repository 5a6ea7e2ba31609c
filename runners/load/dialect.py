"""Writing a request in the words that one server accepts."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import msgspec

from core.workload import Workload
from runners.load.target import ROUTES, Address
from runners.workloads.conversations import Message, Request

OPTIONAL_FIELDS = ("ignore_eos", "stream_options", "cache_salt", "cache_prompt", "max_tokens")


@dataclass(frozen=True)
class Dialect:
    address: Address
    model: str
    workload: Workload
    cache_fields: dict[str, object] = field(default_factory=dict)
    refused: frozenset[str] = frozenset()
    """Optional fields that a strict server would not take."""

    def encode(self, request: Request, history: Sequence[Message] = ()) -> bytes:
        workload = self.workload
        messages: list[Message] = [*history, *request.context, {"role": "user", "content": request.prompt}]
        body: dict[str, object] = {"model": self.model}
        if workload.route == "chat":
            body["messages"] = messages
        else:
            body["prompt"] = "\n".join(str(message["content"]) for message in messages)
        body["max_completion_tokens" if "max_tokens" in self.refused else "max_tokens"] = (
            request.output_tokens
        )
        body |= {"temperature": request.temperature, "top_p": request.top_p, **self._constant_fields}
        try:
            content = msgspec.json.encode(body)
        except UnicodeEncodeError:  # Half a surrogate pair in an earlier reply.
            content = json.dumps(body).encode()
        return b"%s%d\r\n\r\n%s" % (self._head, len(content), content)

    def without_refused(self, status: int, error: str) -> "Dialect | None":
        """A dialect to try next, if the error names a field that we can do without."""
        named = {name for name in OPTIONAL_FIELDS if name in error} - self.refused
        if "max_completion_tokens" not in error or "support" not in error:
            named.discard("max_tokens")
        return replace(self, refused=self.refused | named) if named and status in (400, 422) else None

    @cached_property
    def _constant_fields(self) -> dict[str, object]:
        fields: dict[str, object] = {"stream": self.workload.stream, **self.cache_fields}
        if self.workload.stream:
            fields["stream_options"] = {"include_usage": True}
        if self.workload.ignore_eos:
            fields["ignore_eos"] = True
        kept = {name: value for name, value in fields.items() if name not in self.refused}
        return {**kept, **self.workload.extra_body}

    @cached_property
    def _head(self) -> bytes:
        address = self.address
        lines = [f"POST {address.base}{ROUTES[self.workload.route]}{address.query} HTTP/1.1"]
        headers = {"host": address.authority, **address.headers}
        lines += [f"{name.title()}: {value}" for name, value in headers.items()]
        return "\r\n".join([*lines, "Content-Length: "]).encode()
