"""An HTTP server on loopback that keeps what it is sent, and can be told to fail."""

import json
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

HANG_UP = "hang up"
"""In `faults`: do what was asked, and close the connection with no answer."""


@dataclass
class Call:
    method: str
    path: str
    headers: Message
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class WebServer:
    def __init__(self):
        self.calls = []
        self.faults = []
        """Each is used once, by the next call that starts like it: ("POST /path", answer)."""
        serve = self.serve

        class Handler(BaseHTTPRequestHandler):
            def handle_any(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                if answer := serve(Call(self.command, self.path, self.headers, body)):
                    status, headers, content = answer
                    content = content if isinstance(content, bytes) else json.dumps(content).encode()
                    self.send_response_only(status)
                    for name, value in (headers | {"Content-Length": len(content)}).items():
                        self.send_header(name, str(value))
                    self.end_headers()
                    self.wfile.write(content)

            do_GET = do_POST = do_PATCH = do_OPTIONS = handle_any

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}"

    def __enter__(self):
        Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()

    def serve(self, call):
        self.calls.append(call)
        for index, (start, fault) in enumerate(self.faults):
            if f"{call.method} {call.path}".startswith(start):
                del self.faults[index]
                if fault != HANG_UP:
                    return fault
                self.answer(call)
                return None
        return self.answer(call)

    def answer(self, call):
        """The status, the headers, and bytes or a JSON document."""
        return 200, {}, b"ok"
