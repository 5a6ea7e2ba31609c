"""Waiting for something that another process or thread will do."""

import time

import psutil

from runners.processes.trees import is_running


def eventually(condition, timeout_s=30):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return value


def alive(pid):
    try:
        return is_running(psutil.Process(int(pid)))
    except psutil.NoSuchProcess:
        return False
