"""The folder in which one build is made, and the running of its commands."""

import os
import re
import shutil
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from uv import find_uv_bin

from runners.builds.errors import BuildError, RunnerUnfit
from runners.causes import telling_line
from runners.processes.isolation import Reach
from runners.processes.supervisor import Finished, Supervisor

CHECKOUT = "src"
ENVIRONMENT = "env"
TOOLS = "tools"
EXAMINE_TIMEOUT_S = 120
NO_SOLUTION = "No solution found"
DISK_FULL = re.compile(r"No space left on device|Disk quota exceeded")
NETWORK_DOWN = re.compile(
    r"Temporary failure in name resolution|Could not resolve host|dns error|Network is unreachable"
    r"|Request failed after \d+ retries"
)


@dataclass
class Workshop:
    folder: Path
    reach: Reach
    supervisor: Supervisor
    env: dict[str, str]
    timeout_s: float
    date: str | None = None
    """Unpinned dependencies resolve as of this moment."""
    details: dict[str, str] = field(default_factory=dict)
    started: float = field(default_factory=time.monotonic)

    @property
    def checkout(self) -> Path:
        return self.folder / CHECKOUT

    @property
    def environment(self) -> Path:
        return self.folder / ENVIRONMENT

    @property
    def jobs(self) -> int:
        allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
        return len(self.supervisor.cores or allowed)

    def open(self) -> None:
        """From here on, the folder is the commit's to change."""
        # Only uv goes on the path: its own folder holds Paceline's Python, which no build may touch.
        (self.folder / TOOLS).mkdir()
        (self.folder / TOOLS / "uv").symlink_to(find_uv_bin())
        self.supervisor.isolation.hand_over(self.folder)

    def make_environment(self, python: str | None) -> None:
        finished = self.attempt(
            ["uv", "venv", "--quiet", f"--python={python or sys.executable}", str(self.environment)]
        )
        if not finished.ok:
            raise RunnerUnfit(f"Cannot make a Python {python or ''} environment: {cause_of(finished)}")

    def run(self, command: Sequence[str], env: Mapping[str, str] | None = None) -> None:
        self.require(command, self.attempt(command, env))

    def require(self, command: Sequence[str], finished: Finished) -> None:
        if finished.timed_out:
            raise BuildError(f"The build was still running after {self.timeout_s:g} s. Raise build_timeout.")
        if not finished.ok:
            raise BuildError(f"{Path(command[0]).name} failed: {cause_of(finished)}")

    def attempt(self, command: Sequence[str], env: Mapping[str, str] | None = None) -> Finished:
        """Raises only for a fault of this machine, which must never be blamed on a commit."""
        dated = {"UV_EXCLUDE_NEWER": self.date} if self.date else {}
        finished = self._start(command, {**dated, **self.env, **(env or {})})
        if dated and not finished.ok and NO_SOLUTION in finished.output:
            # A pin can be published after its commit, and some indexes give no dates at all.
            self.supervisor.log.write("Nothing resolves as of the commit's date, so today's index is tried.")
            finished = self._start(command, {**self.env, **(env or {})})
            if finished.ok:
                self.details["dependencies"] = "as of the build, not of the commit"
        if not finished.ok and (fault := DISK_FULL.search(finished.output)):
            raise RunnerUnfit(f"{fault[0]} in {self.folder}. Free some, or lower cache_limit.")
        return finished

    def output_of(self, command: Sequence[str]) -> str:
        """Both streams, whatever the exit code: programs print `--help` and `--version` on either."""
        both = ["sh", "-c", '"$@" 2>&1', "sh", *command]
        env = self._with_tools(self.env)
        return self.supervisor.run(
            both, cwd=self.folder, env=env, timeout_s=EXAMINE_TIMEOUT_S, capture=True, reach=self.reach
        ).stdout

    def _start(self, command: Sequence[str], env: Mapping[str, str]) -> Finished:
        left_s = self.timeout_s - (time.monotonic() - self.started)
        cwd = self.checkout if self.checkout.exists() else self.folder
        return self.supervisor.run(
            command, cwd=cwd, env=self._with_tools(env), timeout_s=max(left_s, 0), reach=self.reach
        )

    def _with_tools(self, env: Mapping[str, str]) -> dict[str, str]:
        path = [
            str(self.environment / "bin"),
            str(self.folder / TOOLS),
            env.get("PATH", os.environ.get("PATH", os.defpath)),
        ]
        return {
            "MAX_JOBS": os.environ.get("MAX_JOBS", str(self.jobs)),
            "CCACHE_BASEDIR": str(self.folder),
            "CCACHE_NOHASHDIR": "1",
            "UV_COMPILE_BYTECODE": "1",
            "UV_NO_PROGRESS": "1",
            "HF_TOKEN": "",
            **env,
            "VIRTUAL_ENV": str(self.environment),
            "PATH": os.pathsep.join(path),
        }

    def need_tools(self, names: Sequence[str]) -> None:
        for name in names:
            if not shutil.which(name, path=self.env.get("PATH")):
                raise RunnerUnfit(f"{name} is not installed on this runner, and the build needs it.")


def cause_of(finished: Finished) -> str:
    """uv wraps its explanation over several lines."""
    if explanation := re.search(
        rf"{NO_SOLUTION}.*?\n(.*?)(\n\s*\n|\n\s*hint:|\Z)", finished.output, re.DOTALL
    ):
        return " ".join(re.sub(r"╰─▶|cause:", "", explanation[1]).split())[:300]
    return telling_line(finished.output) or f"exit code {finished.code}"
