"""Kills runners, trackers and Postgres under load, and exits 1 if anything is lost."""

import argparse
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks.faults.trial import Plan, open_trial
from paceline.terminal import interrupt_on_signals


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.faults", description=__doc__)
    for name, default in vars(Plan()).items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"by default {default}")
    parser.add_argument("--keep", type=Path, help="a new folder, in which the logs and the database stay")
    options = vars(parser.parse_args())
    interrupt_on_signals()
    with ExitStack() as stack:
        folder = (options.pop("keep") or Path(stack.enter_context(tempfile.TemporaryDirectory()))).absolute()
        folder.mkdir(exist_ok=True)
        trial = stack.enter_context(open_trial(Plan(**options), folder))
        trial.run(partial(print, file=sys.stderr))
        audit = trial.audit()
    findings = audit.findings() | {"processes that ended by themselves": trial.crashes()}
    for name, count in [*audit.figures().items(), *sorted(trial.faults.items())]:
        print(f"{count:6}  {name}")
    print()
    for name, found in findings.items():
        print(f"{len(found):6}  {name}", *found[:10], sep="\n          ")
    return int(any(findings.values()))


if __name__ == "__main__":
    sys.exit(main())
