"""Servers to aim the load generator at: the paced one as a process, and one that does as a test says."""

import json
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


@contextmanager
def paced(**options):
    """Yields the URL. `ttft_ms=5` becomes `--ttft-ms 5`."""
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    argv = [sys.executable, str(Path(__file__).with_name("paced_server.py")), *flags]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


def sse(data):
    return f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n".encode()


def delta(content=None, finish=None, **fields):
    return sse({"choices": [{"index": 0, "delta": {"content": content, **fields}, "finish_reason": finish}]})


def usage(prompt_tokens, completion_tokens, **fields):
    counts = {"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens, **fields}
    return sse({"choices": [], "usage": counts})


DONE = sse("[DONE]")


class Call(BaseHTTPRequestHandler):
    """One request, and the ways to answer it. `number` counts completions from 0, warm-up included."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(OSError):
            super().handle()

    def do_GET(self):
        self.server.on_get(self)

    def do_POST(self):
        self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.endswith("/tokenize"):
            self.server.on_tokenize(self)
            return
        with self.server.lock:
            self.number = len(self.server.bodies)
            self.server.bodies.append(self.body)
            self.server.calls.append((time.monotonic(), self.path, self.headers, self.client_address))
        self.server.on_completion(self)

    def reply(self, status, document):
        content = document if isinstance(document, bytes) else json.dumps(document).encode()
        self.wfile.write(b"HTTP/1.1 %d -\r\nContent-Length: %d\r\n\r\n%s" % (status, len(content), content))

    def stream(self, *steps, end=True):
        """Each step is bytes to send, or seconds to wait."""
        self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        for step in steps:
            if isinstance(step, bytes):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(step), step))
            else:
                self.server.closing.wait(step)
        if end:
            self.wfile.write(b"0\r\n\r\n")

    def answer(self, wait_s=0, tokens=None, finish="length"):
        tokens = tokens or self.body.get("max_tokens") or self.body["max_completion_tokens"]
        self.stream(wait_s, *[delta(" yes")] * tokens, delta(finish=finish), usage(10, tokens), DONE)

    def hang_up(self):
        self.close_connection = True


class Scripted(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, on_completion=Call.answer, *, make="", tokenize=None, on_get=None, tls=None):
        super().__init__(("127.0.0.1", 0), Call)
        self.on_completion, self.tokenize = on_completion, tokenize
        self.on_get = on_get or (lambda call: call.reply(200, {"data": [{"id": "tiny", "owned_by": make}]}))
        self.bodies, self.calls = [], []
        self.lock, self.closing = threading.Lock(), threading.Event()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def on_tokenize(self, call):
        if self.tokenize:
            call.reply(200, {"tokens": self.tokenize(call.body["prompt"])})
        else:
            call.reply(404, {"error": "no such route"})

    @property
    def prompts(self):
        return [body["messages"][-1]["content"] for body in self.bodies]
