"""Plain calls to a server, before and after the load.

They use the standard library's client, since importing httpx would take a fifth of the time to the
first request. Like the load itself, they ignore proxy variables.
"""

import json
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any

from core.errors import PacelineError
from core.prose import sentence
from runners.load.diagnosis import network_fault
from runners.load.errors import StallError
from runners.load.target import Address, tls_context

PATIENCE_S = 30


@dataclass(frozen=True)
class Answer:
    status: int
    content: bytes

    @property
    def document(self) -> dict[str, Any]:
        """Empty unless the call succeeded with JSON. A bare list is put under `data`."""
        try:
            document = json.loads(self.content) if 200 <= self.status < 300 else {}
        except (ValueError, RecursionError):
            return {}
        return document if isinstance(document, dict) else {"data": document}


class Inquirer:
    """One kept-alive connection."""

    def __init__(self, address: Address, patience_s: float) -> None:
        self._address = address
        self._patience_s = min(patience_s, PATIENCE_S)
        self._connection = (
            HTTPSConnection(address.host, address.port, timeout=self._patience_s, context=tls_context())
            if address.secure
            else HTTPConnection(address.host, address.port, timeout=self._patience_s)
        )

    def close(self) -> None:
        self._connection.close()

    def call(self, path: str, body: object = None) -> Answer:
        address, connection = self._address, self._connection
        reused = connection.sock is not None
        if not reused:
            self._connect()
        content = None if body is None else json.dumps(body).encode()
        try:
            connection.request("POST" if content else "GET", path + address.query, content, address.headers)
            response = connection.getresponse()
            return Answer(response.status, response.read())
        except TimeoutError as error:
            self.close()
            raise StallError(f"{address} did not answer within {self._patience_s:g} s.") from error
        except (HTTPException, OSError) as error:
            self.close()
            if reused:  # The server may hang up between two calls.
                return self.call(path, body)
            hint = "" if address.secure else ", and whether it needs https://"
            raise PacelineError(f"{address} did not answer in HTTP. Check the port{hint}.") from error

    def _connect(self) -> None:
        try:
            self._connection.connect()
        except OSError as error:
            self.close()
            cause = network_fault(error)
            raise PacelineError(sentence(f"Cannot connect to {self._address.origin}: {cause}")) from error
