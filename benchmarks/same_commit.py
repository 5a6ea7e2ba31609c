"""Compares a commit with itself again and again, on real noise. Any `slower` or `faster` is a false alarm.

    python -m benchmarks.same_commit [--times 20] [--config FILE]

By default the engine is the demo's. With a configuration, it is the tip of that project's first branch.
"""

import argparse
import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from paceline.configuration import load_config
from paceline.demo.history import write_repository
from paceline.demo.settings import write_config


def compare_with_itself(config: Path, home: Path) -> tuple[str, int, float]:
    """The verdict, the rounds, and the median half-width of the gating intervals."""
    project = next(iter(load_config(config, secrets=False).projects.values()))
    revision = (project.versions or project.branches)[0]
    command = [
        sys.executable,
        "-m",
        "paceline",
        "compare",
        revision,
        revision,
        f"--config={config}",
        "--json",
    ]
    env = os.environ | {"PACELINE_HOME": os.environ.get("PACELINE_HOME", str(home))}
    done = subprocess.run(command, env=env, cwd=home, capture_output=True, text=True)
    if not done.stdout:
        sys.exit(done.stderr)
    result = json.loads(done.stdout)
    timed = [each for each in result["ratios"] if each["gating"] and each["unit"] != "ratio"]
    widths = [(each["high"] - each["low"]) / 2 for each in timed]
    return result["verdict"], result["rounds"], median(widths or [float("nan")])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--times", type=int, default=20)
    parser.add_argument("--config", type=Path)
    options = parser.parse_args()
    verdicts: Counter[str] = Counter()
    with TemporaryDirectory() as folder:
        home = Path(folder)
        if options.config is None:
            write_repository(home / "engine")
        config = options.config or write_config(home, home / "engine", "smtp://127.0.0.1")
        for _ in range(options.times):
            verdict, rounds, width = compare_with_itself(config.resolve(), home)
            verdicts[verdict] += 1
            print(f"{verdict} after {rounds} rounds, intervals about ±{width:.1%}", flush=True)
    print(", ".join(f"{number} {verdict}" for verdict, number in verdicts.most_common()))


if __name__ == "__main__":
    main()
