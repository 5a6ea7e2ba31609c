"""Exactness and cost of every client, against a server whose timing is known."""

from collections.abc import Mapping
from pathlib import Path
from statistics import median

from benchmarks.load.clients import Client, Shape
from benchmarks.load.processes import paced_server, truth

TTFT_MS, GAP_MS = 50, 20
SHAPES = {"users": Shape(1024, 64, users=256), "rate": Shape(600, 128, rate=100)}
SHORT, LONG = Shape(256, 32, users=256), Shape(256, 544, users=256)
QUICK_CLIENTS = ("bare socket", "paceline")


def _turns(clients: Mapping[str, Client], rounds: int) -> list[str]:
    """The quick clients alternate for several rounds. A peer takes long to start, and runs once."""
    return [*(QUICK_CLIENTS * rounds), *(name for name in clients if name not in QUICK_CLIENTS)]


def exactness(clients: Mapping[str, Client], server: Path, shape: Shape, rounds: int) -> None:
    rows: dict[str, list[tuple[float, ...]]] = {name: [] for name in clients}
    for name in _turns(clients, rounds):
        with paced_server(server, TTFT_MS, GAP_MS) as url:
            seen, usage = clients[name].measure(url, shape)
            record = truth(url)
        if record["gap_ms"]["count"] < shape.requests * (shape.output_tokens - 1):
            raise SystemExit(f"{name} did not ask for all its tokens: {record}")
        start_s = record.get("first_request_at", float("nan")) - usage.started_at
        gap_error_ms = seen.itl_ms - record["gap_ms"]["median"]
        rows[name].append((seen.ttft_ms, gap_error_ms, start_s, usage.peak_bytes / 1e6))
    floor_ms = median(row[0] for row in rows["bare socket"])
    print(f"{shape}\n{'':12}  TTFT ms   - bare  ITL - truth  first s     MB  each TTFT")
    for name, runs in rows.items():
        ttft_ms, gap_error_ms, start_s, megabytes = map(median, zip(*runs, strict=True))
        print(
            f"{name:12} {ttft_ms:8.2f} {ttft_ms - floor_ms:+8.2f} {gap_error_ms:+12.4f} {start_s:8.2f} "
            f"{megabytes:6.0f}  {' '.join(f'{run[0]:.2f}' for run in runs)}"
        )


def cost(clients: Mapping[str, Client], server: Path, rounds: int) -> None:
    """The difference between long and short replies leaves out start-up and the cost of a request."""
    added_tokens = LONG.requests * (LONG.output_tokens - SHORT.output_tokens)
    costs_us: dict[str, list[float]] = {name: [] for name in clients}
    for name in _turns(clients, rounds):
        with paced_server(server, TTFT_MS, GAP_MS) as url:
            short_s, long_s = (clients[name].measure(url, shape)[1].cpu_s for shape in (SHORT, LONG))
            if truth(url)["gap_ms"]["count"] < added_tokens:
                raise SystemExit(f"{name} did not ask for all its tokens")
        costs_us[name].append(1e6 * (long_s - short_s) / added_tokens)
    ours = median(costs_us["paceline"])
    print(f"{'':12} {'CPU µs/token':>13} {'paceline ÷ it':>14}  each round")
    for name, each in costs_us.items():
        print(
            f"{name:12} {median(each):13.1f} {ours / median(each):14.2f}  "
            f"{' '.join(f'{us:.1f}' for us in each)}"
        )
