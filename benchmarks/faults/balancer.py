"""One address in front of the trackers. It can cut off the answer to a report that has been stored."""

import asyncio
import random
import re
from collections.abc import Callable
from contextlib import closing, suppress
from threading import Thread
from typing import Self

REPORT = re.compile(rb"POST \S+/report ")


class Balancer:
    def __init__(self, ports: Callable[[], list[int]]) -> None:
        self.answers_to_cut = 0
        self.answers_cut = 0
        self._ports = ports
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1", 0))
        self._thread = Thread(target=self._loop.run_forever, name="balancer", daemon=True)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._server.close()
        if relays := asyncio.all_tasks(self._loop):  # They end by themselves, since both sides have gone.
            self._loop.run_until_complete(asyncio.wait(relays, timeout=5))
        self._loop.close()

    async def _serve(self, requests: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        ports = self._ports()
        with closing(to_client), suppress(OSError, IndexError):
            answers, to_tracker = await asyncio.open_connection("127.0.0.1", random.choice(ports))
            reporting = False

            def watch(request: bytes) -> bool:
                nonlocal reporting
                reporting = reporting or bool(REPORT.match(request))
                return True

            def let_through(answer: bytes) -> bool:
                nonlocal reporting
                stored, reporting = reporting and answer.startswith(b"HTTP/1.1 2"), False
                cut = stored and self.answers_cut < self.answers_to_cut
                self.answers_cut += cut
                return not cut

            await asyncio.gather(_relay(requests, to_tracker, watch), _relay(answers, to_client, let_through))


async def _relay(
    source: asyncio.StreamReader, target: asyncio.StreamWriter, passes: Callable[[bytes], bool]
) -> None:
    with closing(target), suppress(OSError):
        while (chunk := await source.read(1 << 16)) and passes(chunk):
            target.write(chunk)
            await target.drain()
