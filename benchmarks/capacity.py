"""How close `paceline capacity` lands to queueing arithmetic, on a server with known slots and timing.

python -m benchmarks.capacity
"""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from math import floor
from pathlib import Path
from tempfile import TemporaryDirectory

SERVER = Path(__file__).parents[1] / "tests" / "support" / "paced_server.py"
TTFT_S, GAP_S = 0.05, 0.025


@dataclass(frozen=True)
class Trial:
    slots: int
    tokens: int
    limit_s: float
    think_s: float | None = None
    """None searches for a rate of evenly spaced arrivals."""

    @property
    def reply_s(self) -> float:
        return TTFT_S + GAP_S * (self.tokens - 1)

    @property
    def expected(self) -> float:
        """With every slot busy, users = throughput × (wait + reply time + think time)."""
        throughput = self.slots / self.reply_s
        if self.think_s is None:
            return throughput
        return floor(throughput * (self.limit_s - TTFT_S + self.reply_s + self.think_s))


TRIALS = (Trial(2, 15, 0.5, 1), Trial(4, 15, 0.5, 2), Trial(16, 19, 1, 2), Trial(4, 7, 0.5))


def search(trial: Trial) -> str:
    timing = ["--slots", str(trial.slots), "--ttft-ms", str(1000 * TTFT_S), "--gap-ms", str(1000 * GAP_S)]
    flags = f"--slo ttft_p99<{trial.limit_s}s --input-tokens 16 --output-tokens {trial.tokens} --json".split()
    by_rate = trial.think_s is None
    flags += ["--rate", "2", "--arrivals", "constant"] if by_rate else ["--think-time", f"{trial.think_s}s"]
    with (
        TemporaryDirectory() as home,
        subprocess.Popen([sys.executable, SERVER, *timing], stdout=subprocess.PIPE, text=True) as server,
    ):
        try:
            assert server.stdout
            command = [sys.executable, "-m", "paceline", "capacity", server.stdout.readline().strip(), *flags]
            result = json.loads(subprocess.check_output(command, env=os.environ | {"PACELINE_HOME": home}))
        finally:
            server.terminate()
    found = result["rate" if by_rate else "users"]
    load = "requests/s" if by_rate else f"users, {trial.think_s} s to think"
    cells = [trial.slots, f"{trial.reply_s:g} s", f"{trial.limit_s} s", load, f"{trial.expected:g}", found]
    cells += [f"{found / trial.expected - 1:+.1%}", len(result["curve"])]
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    # The servers only sleep, so the searches can run side by side.
    with ThreadPoolExecutor(len(TRIALS)) as pool:
        rows = list(pool.map(search, TRIALS))
    print("| Slots | Reply | p99 TTFT under | Load | Arithmetic | Found | Error | Levels |")
    print("|---" * 8 + "|", *rows, sep="\n")


if __name__ == "__main__":
    main()
