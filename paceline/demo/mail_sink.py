"""An SMTP server on loopback that hands each email to a function."""

import socket
from collections.abc import Callable
from email import message_from_bytes, policy
from email.message import EmailMessage
from typing import Any, Self

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import Envelope


class MailSink:
    def __init__(self, receive: Callable[[EmailMessage], None], **options: Any) -> None:
        self.receive = receive
        self.options = options
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port: int = probe.getsockname()[1]
        self.url = f"smtp://127.0.0.1:{self.port}"
        self.controller: Controller | None = None

    def __enter__(self) -> Self:
        self.controller = Controller(
            self, "127.0.0.1", self.port, server_hostname="localhost", **self.options
        )
        self.controller.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.controller:
            self.controller.stop()
        self.controller = None

    async def handle_DATA(self, _server: object, _session: object, envelope: Envelope) -> str:
        self.receive(message_from_bytes(envelope.original_content or b"", policy=policy.default))
        return "250 OK"
