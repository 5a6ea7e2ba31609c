"""One call of the webhook. Its body may be 25 MB from anyone, so it is read in pieces until it is proven."""

import hmac
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import IO
from urllib.parse import unquote_to_bytes

CHUNK = 1 << 16
FIELD = b"payload="


@dataclass(frozen=True)
class Delivery:
    headers: Mapping[str, str]
    file: IO[bytes]

    def header(self, *names: str) -> str:
        """The first of these that it has."""
        return next((self.headers[name] for name in names if name in self.headers), "")

    def body(self, start: int = 0) -> Iterator[bytes]:
        self.file.seek(start)
        while chunk := self.file.read(CHUNK):
            yield chunk

    def payload(self) -> Iterator[bytes]:
        """The JSON: the body itself, or the only field of a form."""
        self.file.seek(0)
        if self.file.read(len(FIELD)) != FIELD:
            yield from self.body()
            return
        rest = b""
        for chunk in self.body(len(FIELD)):
            text = rest + chunk.replace(b"+", b" ")
            cut = text.find(b"%", -2)  # An escape that the next piece completes.
            text, rest = (text, b"") if cut < 0 else (text[:cut], text[cut:])
            yield unquote_to_bytes(text)
        yield rest

    def carries(self, proof: str, *names: str) -> bool:
        return is_same(proof, self.header(*names))


def is_same(proof: str, header: str) -> bool:
    """A header's bytes were read as Latin-1."""
    return hmac.compare_digest(proof.encode(), header.encode("latin-1"))
