"""Programs that tests need, fetched once from conda-forge."""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path

from runners.builds.ready_made import DOWNLOADS

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "paceline-tests")


def conda_bin(spec):
    """The folder of the package's programs."""
    prefix = CACHE / spec
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{spec}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "finished").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            subprocess.run([*DOWNLOADS, "conda", prefix, spec], check=True)
            (prefix / "finished").touch()
    return prefix / "bin"
