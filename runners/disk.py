"""Whether the runner's disk is too full to work on."""

import os
from pathlib import Path

# More than nothing, since a compiler that runs out of space removes its unfinished output before it exits.
LEAST_BYTES = 100 * 10**6
LEAST_FILES = 100


def shortage(folder: Path) -> str | None:
    """What is lacking, worded to follow "The runner is"."""
    try:
        disk = os.statvfs(folder)
    except OSError:
        return None
    # A file system that keeps no such count reports a total of zero.
    if disk.f_blocks and (free_bytes := disk.f_bavail * disk.f_frsize) < LEAST_BYTES:
        lack = f"{free_bytes / 10**6:.0f} MB free, and it needs {LEAST_BYTES / 10**6:.0f}"
    elif disk.f_files and disk.f_favail < LEAST_FILES:
        lack = "no inodes left"
    else:
        return None
    return f"out of disk space in {folder} ({lack}). Free some, or lower cache_limit"
