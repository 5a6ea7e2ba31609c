"""`python -m benchmarks.load PART`. Install each peer in an environment of its own, and name its program."""

import argparse
import shlex
from pathlib import Path

from benchmarks.load import agreement, limits, peers
from benchmarks.load.clients import PEERS, bare_socket, paceline
from benchmarks.load.processes import PACED_SERVER
from runners.load.connections import allow_many_connections

PARTS = ("users", "rate", "cpu", "capacity", "memory", "dataset", "agreement")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    for name in PEERS:
        parser.add_argument(f"--{name}", type=shlex.split, metavar="PROGRAM")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--server", type=Path, default=PACED_SERVER, help="another paced server's script")
    parser.add_argument("--dataset", type=Path, help="for `dataset`: a ShareGPT file; by default one is made")
    parser.add_argument("--url", help="for `agreement`: a llama.cpp server")
    parser.add_argument("--tokenizer", help="for `agreement`: its model's Hugging Face name")
    parser.add_argument("--users", type=int, default=2, help="for `agreement`: the concurrency")
    options = parser.parse_args()
    allow_many_connections()

    clients = {"bare socket": bare_socket(), "paceline": paceline()}
    clients |= {name: make(program) for name, make in PEERS.items() if (program := getattr(options, name))}
    if options.part in peers.SHAPES:
        peers.compare(clients, options.server, peers.SHAPES[options.part], options.rounds)
    elif options.part == "capacity":
        limits.capacity(options.server)
    elif options.part == "memory":
        limits.memory_for_tokens(options.server)
    elif options.part == "dataset":
        limits.memory_for_a_data_set(options.server, options.dataset)
    elif options.url and options.vllm and options.tokenizer:
        agreement.agreement(options.url, options.vllm, options.tokenizer, options.rounds, options.users)
    else:
        parser.error("agreement needs --url, --vllm and --tokenizer")


if __name__ == "__main__":
    main()
