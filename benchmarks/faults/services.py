"""The processes of a trial. Each is started again when it has died, as a service manager would do."""

import os
import re
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from db.embedded import EmbeddedPostgres

ROOT = Path(__file__).parents[2]
WITHOUT_DATABASE = re.compile(r"^(Cannot connect to Postgres|Postgres failed)", re.MULTILINE)


class Service:
    def __init__(self, home: Path, command: Callable[[int], list[str]], env: Mapping[str, str]) -> None:
        """`command` is given the number of the start."""
        self.home = home
        self.log = home.with_suffix(".log")
        self.crashes: list[str] = []
        self._command = command
        self._env = {name: value for name, value in os.environ.items() if not name.startswith("PACELINE_")}
        self._env |= {**env, "PACELINE_HOME": str(home), "PACELINE_LOG_FORMAT": "json"}
        self._process: subprocess.Popen[bytes] | None = None
        self._starts = self._log_start = 0
        self._port: int | None = None
        self.away_until = 0.0
        home.mkdir()

    @property
    def alive(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def port(self) -> int | None:
        """Of a tracker, once it has said that it is ready."""
        if not self._port and (said := re.search(r"^Dashboard: \S+:(\d+)", self._output(), re.MULTILINE)):
            self._port = int(said[1])
        return self._port if self.alive else None

    def tend(self) -> None:
        if self.alive or time.monotonic() < self.away_until:
            return
        if self._process and self._process.returncode != -9 and not WITHOUT_DATABASE.search(self._output()):
            last_words = " ".join(self._output().splitlines()[-2:])
            self.crashes.append(f"{self.home.name} ended with {self._process.returncode}: {last_words}")
        self._starts += 1
        with self.log.open("ab") as log:
            self._log_start, self._port = log.tell(), None
            self._process = subprocess.Popen(
                self._command(self._starts),
                cwd=ROOT,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def kill(self) -> None:
        if process := self._process:
            process.kill()
            process.wait()

    def _output(self) -> str:
        """Since the last start."""
        return self.log.read_bytes()[self._log_start :].decode(errors="replace") if self._starts else ""


class Postgres:
    def __init__(self, folder: Path) -> None:
        self.server = EmbeddedPostgres(folder)
        self._back_at: float | None = None

    def kill(self) -> None:
        """The server before its backends, so that it cannot replace them."""
        for process in sorted(self.server.processes(), key=lambda process: process.create_time()):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._back_at = time.monotonic() + 1

    @property
    def alive(self) -> bool:
        return self._back_at is None

    def tend(self) -> None:
        if self._back_at and time.monotonic() > self._back_at:
            self.server.ensure_started()
            self._back_at = None
