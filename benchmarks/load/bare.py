"""The least that a client can do: raw sockets, opened first, and a timestamp for each read.

It prints its median TTFT and gap as JSON. It parses nothing, so it suits only a paced server.
"""

import json
import random
import select
import socket
import statistics
import sys
from collections import deque
from itertools import accumulate, pairwise
from time import monotonic
from urllib.parse import urlsplit

SOCKETS_FOR_A_RATE = 512


def main(url: str, users: int, rate: float, requests: int, input_tokens: int, output_tokens: int) -> None:
    messages = [{"role": "user", "content": " word" * input_tokens}]
    fields = {"messages": messages, "max_tokens": output_tokens, "stream_options": {"include_usage": True}}
    body = json.dumps({**fields, "stream": True})
    request = f"POST /v1/chat/completions HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
    poller, sockets = select.epoll(), {}
    for _ in range(users or SOCKETS_FOR_A_RATE):
        opened = socket.create_connection((urlsplit(url).hostname, urlsplit(url).port or 80))
        opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        poller.register(opened, select.EPOLLIN)
        sockets[opened.fileno()] = opened
    select.select([], [], [], 0.2)  # For the server to accept them all.

    draws = random.Random(0)
    gaps = [draws.expovariate(rate) if rate else 0.0 for _ in range(requests - 1)]
    due = deque(accumulate(gaps, initial=monotonic()))
    idle = list(sockets)
    times: dict[int, list[float]] = {}
    finished: list[list[float]] = []

    def send_what_is_due() -> None:
        while idle and due and due[0] <= monotonic():
            due.popleft()
            number = idle.pop()
            times[number] = [monotonic()]
            sockets[number].send(request)

    while len(finished) < requests:
        send_what_is_due()
        for number, _ in poller.poll(max(0.0, due[0] - monotonic()) if due and idle else None):
            data = sockets[number].recv(65536)
            if b"data:" in data:
                times[number].append(monotonic())
            if data.endswith(b"0\r\n\r\n"):
                finished.append(times[number])
                idle.append(number)
                send_what_is_due()
    ttft = statistics.median(stamps[1] - stamps[0] for stamps in finished)
    itl = statistics.median(b - a for stamps in finished for a, b in pairwise(stamps[1:]))
    print(json.dumps({"ttft_ms": 1000 * ttft, "itl_ms": 1000 * itl}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]), *map(int, sys.argv[4:]))
