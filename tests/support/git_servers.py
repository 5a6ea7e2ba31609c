"""Real git behind a login, on loopback: over HTTP and over SSH."""

import asyncio
import base64
import os
import shlex
import subprocess
from contextlib import contextmanager
from threading import Thread

import asyncssh

from tests.support.web_server import WebServer


class GitOverHttp(WebServer):
    def __init__(self, repo, password, on_call=lambda: None):
        super().__init__()
        self.repo, self.password, self.on_call = repo, password, on_call
        self.address = f"{self.url}/{repo.path.name}"
        self.users = set()

    def answer(self, call):
        self.on_call()
        login = base64.b64decode(call.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        user, _, password = login.partition(":")
        if password != self.password:
            return 401, {"WWW-Authenticate": 'Basic realm="git"'}, b""
        self.users.add(user)
        path, _, query = call.path.partition("?")
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.repo.path.parent),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REQUEST_METHOD": call.method,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": call.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": call.headers.get("Content-Encoding", ""),
            "HTTP_GIT_PROTOCOL": call.headers.get("Git-Protocol", ""),
        }
        output = subprocess.check_output(["git", "http-backend"], input=call.body, env=env)
        head, _, body = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return int(headers.pop("Status", "200")[:3]), headers, body


def new_key():
    return asyncssh.generate_private_key("ssh-ed25519")


@contextmanager
def git_over_ssh(key):
    """Lets in only `key`. Gives the port, and its line for `known_hosts`."""

    async def relay(source, sink):
        while chunk := await source.read(1 << 16):
            sink.write(chunk)
        sink.write_eof()

    async def upload_pack(process):
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        git = await asyncio.create_subprocess_exec(
            "git", "upload-pack", "--", shlex.split(process.command)[-1], **pipes
        )
        wants = asyncio.create_task(relay(process.stdin, git.stdin))
        await relay(git.stdout, process.stdout)
        wants.cancel()
        process.exit(await git.wait())

    async def listen():
        return await asyncssh.listen(
            "127.0.0.1",
            0,
            server_host_keys=[host_key],
            authorized_client_keys=asyncssh.import_authorized_keys(key.export_public_key().decode()),
            process_factory=upload_pack,
            encoding=None,
            gss_host=None,
        )

    async def close():
        server.close()
        for task in (others := asyncio.all_tasks() - {asyncio.current_task()}):
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    host_key, loop = new_key(), asyncio.new_event_loop()
    thread = Thread(target=loop.run_forever, daemon=True)
    thread.start()
    server = asyncio.run_coroutine_threadsafe(listen(), loop).result()
    try:
        yield server.get_port(), f"[127.0.0.1]:{server.get_port()} {host_key.export_public_key().decode()}"
    finally:
        asyncio.run_coroutine_threadsafe(close(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
