"""Paceline and `vllm bench serve` on the same prompts, against a real server that is already running."""

import json
from collections.abc import Sequence
from pathlib import Path
from random import Random
from statistics import mean
from tempfile import TemporaryDirectory

from benchmarks.load.clients import document
from benchmarks.load.limits import bench
from benchmarks.load.processes import run
from runners.workloads.words import WORDS

REQUESTS, OUTPUT_TOKENS = 6, 16
LATENCIES = ("ttft", "tpot", "itl", "e2e")


def agreement(url: str, vllm: Sequence[str], tokenizer: str, rounds: int, users: int) -> None:
    random = Random(0)
    rows: dict[str, list[dict[str, float]]] = {"paceline": [], "vllm": []}
    with TemporaryDirectory() as name:
        folder = Path(name)
        prompts = [" ".join(random.choices(WORDS, k=16)) for _ in range(REQUESTS)]
        dataset = folder / "prompts.jsonl"
        dataset.write_text("".join(json.dumps({"prompt": prompt}) + "\n" for prompt in prompts))
        for number in range(rounds):
            for client in sorted(rows, reverse=number % 2 == 1):
                ours = client == "paceline"
                rows[client].append(
                    _ours(url, dataset, users) if ours else _theirs(url, dataset, users, vllm, tokenizer)
                )
    for figure in rows["paceline"][0]:
        columns = {client: [row[figure] for row in runs] for client, runs in rows.items()}
        spreads = [
            f"{who} {mean(each):8.1f} ({min(each):.1f} to {max(each):.1f})" for who, each in columns.items()
        ]
        print(f"{figure:14} {'   '.join(spreads)}")


def _ours(url: str, dataset: Path, users: int) -> dict[str, float]:
    result, _ = bench(
        url,
        f"--dataset {dataset} --seed 0 --requests {REQUESTS} --concurrency {users} "
        f"--output-tokens {OUTPUT_TOKENS}",
    )
    counts = {name: result["counts"][name] for name in ("input_tokens", "output_tokens", "failed")}
    return counts | {
        f"mean {name} ms": 1000 * result["metrics"][f"{name}_mean"]["value"] for name in LATENCIES
    }


def _theirs(url: str, dataset: Path, users: int, vllm: Sequence[str], tokenizer: str) -> dict[str, float]:
    flags = (
        f"bench serve --backend openai-chat --base-url {url} --endpoint /v1/chat/completions "
        f"--model {tokenizer} --dataset-name custom --dataset-path {dataset} "
        f"--custom-output-len {OUTPUT_TOKENS} --skip-chat-template "
        f"--num-prompts {REQUESTS} --max-concurrency {users} --ignore-eos --temperature 0 --disable-tqdm "
        '--extra-body {"cache_prompt":false} --percentile-metrics ttft,tpot,itl,e2el '
        "--save-result --result-filename result.json"
    )
    run([*vllm, *flags.split()], dataset.parent)
    result = document(dataset.parent, "result.json")
    counts = {name: result[f"total_{name}"] for name in ("input_tokens", "output_tokens")}
    means = {f"mean {name} ms": result[f"mean_{name.replace('e2e', 'e2el')}_ms"] for name in LATENCIES}
    return {**counts, "failed": result["failed"], **means}
