"""File locks, by which the runners of one host share a cache. They end with the process that holds them."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from runners.processes.supervisor import Supervisor

POLL_S = 0.1


def try_lock(file: IO[str], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def locked(path: Path, supervisor: Supervisor) -> Iterator[None]:
    """Waits its turn, and can be cancelled meanwhile."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        while not try_lock(file, fcntl.LOCK_EX):
            supervisor.sleep(POLL_S)
        yield
