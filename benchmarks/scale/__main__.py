"""Imports a history and ten times as long a one, then times the two trackers by turns."""

import argparse
import json
import shutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from sqlalchemy import text

from benchmarks.scale import data
from benchmarks.scale.installation import PROJECT, Installation
from benchmarks.scale.trials import Trials
from paceline.configuration import load_tracker_config
from tracker.context import Tracker
from tracker.views.reading import stored_tracker

CASES = 10
CONFIG = f"""[projects.{PROJECT}]
repository = "engine.git"
poll_interval = "1h"
engine = "command"
serve = ["engine", "{{port}}"]
model = "made-up"
""" + "".join(f"[projects.{PROJECT}.cases.{name}]\n" for name in data.case_names(CASES))
FOUND = """SELECT position FROM regressions JOIN positions ON commit_id = head_id WHERE kind = 'regression'"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=10_000_000, help="Of the longer history.")
    parser.add_argument("--repeats", type=int, default=9)
    parser.add_argument(
        "--keep", type=Path, help="A folder for the made-up files, which are then used again."
    )
    parser.add_argument("--prepare", action="store_true", help="Only write those files.")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        folder = (arguments.keep or Path(stack.enter_context(TemporaryDirectory()))).resolve()
        sizes = [points // CASES // len(data.GATING) for points in (arguments.points // 10, arguments.points)]
        installations = [prepared(folder / str(commits), commits) for commits in sizes]
        if arguments.prepare:
            return
        trackers = [
            stack.enter_context(stored_tracker(load_tracker_config(i.config), i.home)) for i in installations
        ]
        both = list(zip(installations, trackers, sizes, strict=True))
        for each in both:
            time_import(*each)
        trials = [
            Trials(i, tracker, stack.enter_context(i.serving()), CASES, size) for i, tracker, size in both
        ]
        for trial in trials:
            trial.settle()
        compare("One series from the API", Trials.read_series, trials, 3 * arguments.repeats)
        compare("An idle tick", Trials.tick, trials, 3 * arguments.repeats)
        compare("An upload, stored and judged", Trials.upload, trials, arguments.repeats)
        for trial in trials:
            trial.hand_to_runners()
        compare("A runner's result, stored and judged", Trials.report, trials, arguments.repeats)


def prepared(folder: Path, commits: int) -> Installation:
    installation, original = Installation(folder), folder / "original.git"
    if not installation.config.exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        data.write_csv(folder / "history.csv", data.add_commits(original, commits), 0, CASES)
        installation.config.write_text(CONFIG)
    for used in (installation.home, installation.repository):
        shutil.rmtree(used, ignore_errors=True)
    shutil.copytree(original, installation.repository)
    return installation


def time_import(installation: Installation, tracker: Tracker, commits: int) -> None:
    with tracker.database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        size = text("SELECT pg_database_size(current_database())")
        empty = connection.scalar(size)
        output, seconds, peak = installation.run("import", installation.folder / "history.csv", "--json")
        points = json.loads(output)["new_values"]
        found, planted = list(connection.scalars(text(FOUND))), data.planted_regressions(commits, CASES)
        print(
            f"{points:,} points at {commits:,} commits: imported and searched in {seconds:.1f} s, "
            f"{points / seconds:,.0f} a second, in {peak / 1e6:.0f} MB. "
            f"{(connection.scalar(size) - empty) / points:.0f} bytes stored for each. "
            f"{len(planted & {*found})} of {len(planted)} planted regressions named, "
            f"and {len({*found} - planted)} others.",
            flush=True,
        )
        connection.execute(text("VACUUM"))  # Else autovacuum would, in the middle of the trials.
        connection.execute(text("CHECKPOINT"))


def compare(name: str, trial: Callable[[Trials], float], both: Sequence[Trials], repeats: int) -> None:
    """The first round warms up."""
    small, large = zip(*[[trial(each) * 1000 for each in both] for _ in range(1 + repeats)][1:], strict=True)
    print(
        f"{name}: {median(small):.0f} ms (slowest {max(small):.0f}) and {median(large):.0f} ms "
        f"({max(large):.0f}), ratio {median(large) / median(small):.2f}",
        flush=True,
    )


if __name__ == "__main__":
    main()
