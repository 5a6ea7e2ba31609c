"""How far Paceline's client goes alone: tokens a second on one core, and memory."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.load.clients import PACELINE, document
from benchmarks.load.processes import Usage, paced_server, run, truth
from runners.workloads.words import WORDS

SHAREGPT_BYTES = 700_000_000
DATA_SET_RUNS = {"480 prompts": "--requests 480", "whole file": "--max-prompt-tokens 2"}
"""The second admits only the file's last prompt, so it has to read all of it."""


def bench(url: str, flags: str, cores: Sequence[int] = ()) -> tuple[Any, Usage]:
    """A void run is returned too."""
    with TemporaryDirectory() as folder:
        usage = run([*PACELINE, url, "--json", *flags.split()], Path(folder), cores, good_codes=(0, 1))
        return document(Path(folder), "stdout")["runs"][0], usage


def capacity(server: Path) -> None:
    last_core = [max(os.sched_getaffinity(0))]
    for gap_ms, cores in ((18, last_core), (12, last_core), (12, [])):
        with paced_server(server, 50, gap_ms) as url:
            flags = "--concurrency 1000 --requests 1000 --input-tokens 32 --output-tokens 500"
            result, usage = bench(url, flags, cores)
            true_gap_ms = truth(url)["gap_ms"]["median"]
        metrics = {name: metric["value"] for name, metric in result["metrics"].items()}
        print(
            f"1,000 streams, gap {gap_ms} ms, {'one core' if cores else 'all cores'}, "
            f"{result['details']['client_processes']} process(es): "
            f"{metrics['output_tokens_per_s']:,.0f} tokens/s, {usage.cpu_s:.1f} CPU s for "
            f"{result['counts']['output_tokens']:,} tokens, ITL - truth "
            f"{1000 * metrics['itl_p50'] - true_gap_ms:+.3f} ms, {result['reason'] or 'valid'}"
        )


def memory_for_tokens(server: Path) -> None:
    with paced_server(server, 1, 0) as url:
        flags = "--concurrency 256 --requests 20000 --input-tokens 32 --output-tokens 500 --processes 1"
        result, usage = bench(url, flags)
    print(f"{result['counts']['output_tokens']:,} tokens: peak {usage.peak_bytes / 1e6:.0f} MB")


def memory_for_a_data_set(server: Path, dataset: Path | None) -> None:
    with TemporaryDirectory() as folder:
        path = dataset.resolve() if dataset else _write_sharegpt(Path(folder) / "sharegpt.json")
        for label, flags in DATA_SET_RUNS.items():
            with paced_server(server, 1, 1) as url:
                result, usage = bench(url, f"--dataset {path} --concurrency 8 --output-tokens 8 {flags}")
                start_s = truth(url).get("first_request_at", float("nan")) - usage.started_at
            print(
                f"{path.stat().st_size / 1e6:.0f} MB ShareGPT, {label}: first request after {start_s:.2f} s, "
                f"peak {usage.peak_bytes / 1e6:.0f} MB, {result['counts']['requests']} requests"
            )


def _write_sharegpt(path: Path) -> Path:
    """Conversations of about 7 kB, like the real file's, all on one line."""
    random = Random(0)
    texts = [" ".join(random.choices(WORDS, k=random.randint(10, 400))) + " é😀" for _ in range(5000)]
    with path.open("w", encoding="utf-8") as file:
        written = file.write("[")
        while written < SHAREGPT_BYTES:
            turns = [{"from": who, "value": random.choice(texts)} for who in ("human", "gpt") * 3]
            written += file.write(
                json.dumps({"id": written, "conversations": turns}, ensure_ascii=False) + ","
            )
        file.write(json.dumps({"id": "last", "conversations": [{"from": "human", "value": "Hello"}]}) + "]")
    return path
