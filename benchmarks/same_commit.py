"""Compares a commit with itself, and with a slower one, again and again on real noise.

    python -m benchmarks.same_commit [--times 20] [--change same more-work rare] [--case CASES ...]
        [--llama LLAMA-SERVER [MODEL.gguf HEAVIER.gguf] | --config FILE] [--paceline FOLDER ...]
        [--budget 5m] [--cores 1] [--tokens IN OUT]

The engine is the reference engine, a real `llama-server`, or the tip of a configured project's first branch.
Given no model, llama.cpp serves a small one with random weights, as the reference engine does.

one-user    One request at a time.
four-users  Their replies differ in length, so that they arrive at all times.
in-step     Four users whose replies are equally long, so that they race each other into every batch.

same       The commit itself. Any `slower` or `faster` is a false alarm.
more-work  The reference engine's forward pass takes 5% longer. llama.cpp serves a model with 5% more layers,
           or the heavier one, which `benchmarks.llama_cpp.heavier` makes.
rare       The reference engine's forward passes take five times as long for one request in 50.

With --paceline, each comparison is made in turn by the Paceline that is checked out in each FOLDER.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.sdists import git
from paceline.configuration import load_config
from paceline.demo.settings import MODEL, SERVE
from tests.support.tiny_gguf import write_tiny_gguf

OURS = Path(__file__).parents[1]
CHANGES = ("same", "more-work", "rare")
CASES: dict[str, dict[str, dict[str, int | str]]] = {
    "reference": {
        "one-user": {"input_tokens": 128, "output_tokens": 16, "requests": 50},
        "four-users": {"input_tokens": 128, "output_tokens": "8-24", "concurrency": 4, "requests": 32},
        "in-step": {"input_tokens": 128, "output_tokens": 16, "concurrency": 4, "requests": 8},
    },
    "llama.cpp": {
        "one-user": {"input_tokens": 16, "output_tokens": 8, "requests": 8},
        "four-users": {"input_tokens": 16, "output_tokens": "4-12", "concurrency": 4, "requests": 32},
        "in-step": {"input_tokens": 16, "output_tokens": 8, "concurrency": 4, "requests": 4},
    },
}
WIDTH, LAYERS = 64, (40, 42)
"""Of llama.cpp's small model, and of its heavier twin."""
STEP = "        logits = self.model.forward(inputs, self.cache)\n"
BUSY_STEP = f"""\
        from time import perf_counter as now
        began = now()
{STEP}\
        until = now() + (now() - began) * ({{extra}})
        while now() < until:
            pass
"""
SUBMIT = "        self.waiting.append(sequence)\n"
MARK = "        sequence.number = self.submitted = getattr(self, 'submitted', 0) + 1\n"
EXTRA = {"more-work": "0.05", "rare": "4 * any(each.number % 50 == 0 for each in self.running)"}


@dataclass(frozen=True)
class Trial:
    verdict: str
    rounds: int
    seconds: float
    width: float
    """The median half-width of the gating intervals."""
    change: float
    """Of the mean end-to-end latency."""
    unsure: list[str]
    """The gating series that have no verdict."""


def write_project(home: Path, llama: list[Path] | None, cores: str = "", tokens: Sequence[int] = ()) -> Path:
    """A repository with a tag for each change, and its configuration."""
    repository = home / "engine"
    repository.mkdir()
    git(repository, "init", "--quiet", "--initial-branch=main")
    if llama:
        files = llama[1:] or [write_tiny_gguf(home / f"{n}.gguf", width=WIDTH, layers=n) for n in LAYERS]
        server, *models = (shlex.quote(str(each.absolute())) for each in (llama[0], *files))
        line = f"exec {server} --host 127.0.0.1 --port $1 -t 1 --parallel 4 -c 1024 --cache-ram 0"
        path, serve = repository / "serve.sh", ["sh", "serve.sh", "{port}"]
        texts = {name: f"{line} --model {model}\n" for name, model in zip(CHANGES, models, strict=False)}
    else:
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(OURS / "engine_under_test/reference", repository / "reference", ignore=ignored)
        path, serve = repository / "reference/engine.py", SERVE
        source = path.read_text()
        assert source.count(STEP) == source.count(SUBMIT) == 1, "The reference engine's loop has changed."
        marked = source.replace(SUBMIT, MARK + SUBMIT)
        texts = {"same": source} | {
            name: marked.replace(STEP, BUSY_STEP.format(extra=extra)) for name, extra in EXTRA.items()
        }
    for name, text in texts.items():
        path.write_text(text)
        git(repository, "add", "--all")
        git(repository, "commit", "--quiet", f"--message={name}")
        git(repository, "tag", name)
    cases = CASES["llama.cpp" if llama else "reference"]
    lengths = dict(zip(("input_tokens", "output_tokens"), tokens, strict=False))
    tables: dict[str, dict[str, object]] = {
        "": {"repository": str(repository), "engine": "command", "serve": serve, "model": MODEL},
        ".checks": {"questions": 0, "greedy_prompts": 1, "answer_tokens": 4},
        **{f".cases.{name}": {"route": "completions", **case, **lengths} for name, case in cases.items()},
    }
    lines = ["[runner]", "gpus = []", f"cores = {json.dumps(cores)}" if cores else ""]
    for name, table in tables.items():
        lines += [
            f"[projects.engine{name}]",
            *(f"{key} = {json.dumps(value)}" for key, value in table.items()),
        ]
    (home / "paceline.toml").write_text("\n".join(lines))
    return home / "paceline.toml"


def compare(checkout: Path, home: Path, arguments: list[str]) -> Trial:
    command, began = [sys.executable, "-m", "paceline", "compare", *arguments, "--json"], time.monotonic()
    env = {"PACELINE_HOME": str(home / checkout.name)} | os.environ | {"PYTHONPATH": str(checkout)}
    done = subprocess.run(command, env=env, cwd=home, capture_output=True, text=True)
    if not done.stdout:
        sys.exit(done.stderr)
    result = json.loads(done.stdout)
    timed = [each for each in result["ratios"] if each["gating"] and each["unit"] != "ratio" and each["high"]]
    widths = [(each["high"] - each["low"]) / 2 for each in timed]
    changes = [each["ratio"] - 1 for each in timed if each["metric"] == "e2e_mean"]
    width, change = (median(each or [float("nan")]) for each in (widths, changes))
    unsure = [f"{each['case']} {each['metric']}" for each in timed if each["verdict"] == "inconclusive"]
    return Trial(result["verdict"], result["rounds"], time.monotonic() - began, width, change, unsure)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--times", type=int, default=20)
    parser.add_argument("--change", nargs="+", choices=CHANGES, default=["same"])
    parser.add_argument("--case", nargs="+", help="those joined by commas are in one comparison")
    parser.add_argument("--llama", nargs="+", type=Path)
    parser.add_argument("--cores", default="", help="the runner's, for the engines and the load generator")
    parser.add_argument("--tokens", nargs=2, type=int, default=(), help="of each prompt and reply")
    parser.add_argument("--config", type=Path)
    parser.add_argument("--paceline", nargs="+", type=Path, default=[OURS])
    parser.add_argument("--budget", default="5m")
    options = parser.parse_args()
    if (options.config and options.change != ["same"]) or (options.llama and "rare" in options.change):
        parser.error("that change cannot be planted in this engine")
    if options.llama and len(options.llama) not in (1, 3):
        parser.error("--llama takes the server, and either both models or none")
    cases = options.case or ["" if options.config else "one-user,four-users"]
    trials: dict[str, list[Trial]] = defaultdict(list)
    with TemporaryDirectory() as folder:
        home = Path(folder)
        config, base = (
            options.config or write_project(home, options.llama, options.cores, options.tokens),
            "same",
        )
        if options.config:
            project = next(iter(load_config(config, secrets=False).projects.values()))
            base = (project.versions or project.branches)[0]
        checkouts = {folder.resolve().name: folder.resolve() for folder in options.paceline}
        for _, change, case, who in product(range(options.times), options.change, cases, checkouts):
            arguments = [base, base if change == "same" else change, f"--config={config.resolve()}"]
            arguments += [
                f"--budget={options.budget}",
                *(f"--case={each}" for each in case.split(",") if each),
            ]
            trial, row = compare(checkouts[who], home, arguments), f"{who}, {change}, {case or 'all cases'}"
            trials[row].append(trial)
            print(
                f"{row}: {trial.verdict} after {trial.rounds} rounds and {trial.seconds:.0f} s, "
                f"mean latency {trial.change:+.1%}, intervals about ±{trial.width:.1%}"
                + (f"; unsure of {', '.join(trial.unsure)}" if trial.verdict == "inconclusive" else ""),
                flush=True,
            )
    for row, own in trials.items():
        counts = ", ".join(f"{n} {verdict}" for verdict, n in Counter(t.verdict for t in own).most_common())
        seconds = [each.seconds for each in own]
        print(
            f"{row}: {counts}; the median took {median(seconds):.0f} s, and the longest {max(seconds):.0f} s"
        )


if __name__ == "__main__":
    main()
