"""A made-up history: a real git repository, and values with 1% noise and planted steps."""

import subprocess
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from core.metrics import METRICS

GATING = [name for name, metric in METRICS.items() if metric.gating and metric.unit.endswith("s")][:10]
NOISE = 0.01
STEP = 1.08
STEP_EVERY = 2000
"""Commits, in each case. Every other step takes the one before it back."""
FIRST_COMMIT_S = 1_400_000_000
NUMBERED = "\n".join(
    [
        "commit refs/heads/main",
        "committer Made-up author <author@example.org> {time} +0000",
        "data <<END\nMade-up change {number}\nEND{parent}",
        "M 644 inline engine.py\ndata <<END\n{number}\nEND\n",
    ]
)


def case_names(cases: int) -> list[str]:
    return [f"case-{number}" for number in range(cases)]


def add_commits(repository: Path, count: int) -> list[str]:
    """Gives the whole history, oldest first."""
    if not repository.exists():
        subprocess.run(["git", "init", "--quiet", "--bare", "--initial-branch=main", repository], check=True)
    git = ["git", "-C", str(repository)]
    known = int(subprocess.check_output([*git, "rev-list", "--count", "--all"]))
    orders = (
        NUMBERED.format(
            time=FIRST_COMMIT_S + 3600 * n, number=n, parent="\nfrom refs/heads/main^0" * (0 < n == known)
        )
        for n in range(known, known + count)
    )
    subprocess.run([*git, "fast-import", "--quiet"], input="".join(orders).encode(), check=True)
    return subprocess.check_output([*git, "rev-list", "--reverse", "main"], text=True).split()


def slowness(positions: range, cases: int) -> NDArray[np.float64]:
    """By commit and case, without the noise."""
    offsets = (np.arange(cases) + 0.5) * STEP_EVERY / cases
    return np.where((np.array(positions)[:, None] + offsets.astype(int)) // STEP_EVERY % 2, STEP, 1.0)


def planted_regressions(commits: int, cases: int) -> set[int]:
    return set(
        (np.flatnonzero((np.diff(slowness(range(commits), cases), axis=0) > 0).any(axis=1)) + 1).tolist()
    )


def values(positions: range, cases: int, metrics: list[str]) -> NDArray[np.float64]:
    """By commit, case and metric."""
    noise = np.random.default_rng(positions.start).normal(1, NOISE, (len(positions), cases, len(metrics)))
    slow = slowness(positions, cases)[:, :, None] * noise
    return np.where([METRICS[name].better == "higher" for name in metrics], 2000 / slow, 0.02 * slow)


def write_csv(path: Path, shas: list[str], first: int, cases: int) -> None:
    """A row for each value, which is the slowest form to read."""
    series = [f"{case},{name},{METRICS[name].unit}" for case in case_names(cases) for name in GATING]
    with path.open("w") as file:
        file.write("commit,case,metric,unit,value\n")
        for start in range(0, len(shas), 1000):
            some = shas[start : start + 1000]
            rows = values(range(first + start, first + start + len(some)), cases, GATING).reshape(
                len(some), -1
            )
            for sha, row in zip(some, rows.tolist(), strict=True):
                file.writelines(
                    f"{sha},{name},{value:.7g}\n" for name, value in zip(series, row, strict=True)
                )
