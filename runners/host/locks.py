"""Locks on GPUs and cores, between processes. The kernel releases them when their holder dies."""

import fcntl
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


@contextmanager
def hold(paths: Iterable[Path], wait: Callable[[Path], None], *, shared: bool = False) -> Iterator[None]:
    """Take every lock, calling `wait` again and again while one is busy.

    All holders take them in one order, so none deadlock. Whoever waits for a lock holds its turnstile,
    so a job that needs the whole machine is not starved by runners that take theirs straight back.
    """
    with ExitStack() as held:
        for path in sorted(paths):
            with _opened(path.with_name(f"{path.name}.next")) as turnstile:
                while not _try(turnstile, fcntl.LOCK_EX):
                    wait(path)
                lock = held.enter_context(_opened(path))
                while not _try(lock, fcntl.LOCK_SH if shared else fcntl.LOCK_EX):
                    wait(path)
        yield


@contextmanager
def attempt(path: Path) -> Iterator[bool]:
    """Take one lock if it is free, and say whether it was."""
    with _opened(path) as lock:
        yield _try(lock, fcntl.LOCK_EX)


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    # Another user's file in /tmp may be opened, but not with O_CREAT; and NFS locks only writable files.
    try:
        lock = os.open(path, os.O_RDWR | os.O_NOFOLLOW)
    except FileNotFoundError:
        lock = os.open(path, os.O_RDWR | os.O_NOFOLLOW | os.O_CREAT)
        with suppress(PermissionError):
            os.fchmod(lock, 0o666)
    try:
        yield lock
    finally:
        os.close(lock)


def _try(lock: int, mode: int) -> bool:
    try:
        fcntl.flock(lock, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
