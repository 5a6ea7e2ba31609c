"""Runs `paceline runner` as a child process, so that the load generator has a process to itself."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from core.config.runners import HostSettings, runner_arguments
from core.protocol.jobs import token_file

STOP_S = 20


@contextmanager
def local_runner(
    url: str,
    home: Path,
    testbed: str,
    settings: HostSettings,
    log: IO[bytes] | None = None,
    *,
    name: str | None = None,
    token: str | None = None,
) -> Iterator[subprocess.Popen[bytes]]:
    # -P keeps the working folder off the import path: it may be an engine's checkout.
    command = [sys.executable, "-P", "-m", "paceline", *runner_arguments(url, testbed, settings)]
    command += [f"--name={name}"] if name else []
    token = token or token_file(home, "runner").read_text().strip()
    env = {key: value for key, value in os.environ.items() if key != "PACELINE_DATABASE_URL"}
    env |= {"PACELINE_HOME": str(home), "PACELINE_TOKEN": token}
    with subprocess.Popen(
        [*command, "--until-stdin-closes"],
        env=env,
        stdin=subprocess.PIPE,
        stdout=log,
        stderr=log,
        start_new_session=True,
    ) as runner:
        try:
            yield runner
        finally:
            if runner.stdin and not runner.stdin.closed:  # A second signal would cut its clean-up short.
                runner.send_signal(signal.SIGTERM)
            try:
                runner.wait(STOP_S)
            except subprocess.TimeoutExpired:
                runner.kill()


def ask_to_stop(runner: subprocess.Popen[bytes]) -> None:
    """Without waiting for it."""
    if runner.stdin:
        runner.stdin.close()
