"""Finds Postgres's programs on the system, or fetches conda-forge's build once."""

import asyncio
import logging
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from core.errors import PacelineError

OLDEST_MAJOR = 14
SYSTEM_FOLDERS = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
)

log = logging.getLogger(__name__)


def find_binaries(downloads: Path, major: int | None) -> Path:
    """The folder that holds `initdb` and `pg_ctl`. Existing data opens only with its own `major`."""
    for folders in (system_folders(), downloads.glob("*/bin")):
        found = {version: folder for folder in folders if (version := major_of(folder)) >= OLDEST_MAJOR}
        if major in found:
            return found[major]
        if found and major is None:
            return found[max(found)]
    return download(downloads / str(major or "newest"), major)


def system_folders() -> Iterator[Path]:
    for pattern in SYSTEM_FOLDERS:
        yield from Path("/").glob(pattern)
    if on_path := shutil.which("pg_ctl"):
        yield Path(on_path).resolve().parent


def major_of(folder: Path) -> int:
    """Zero for a folder with no working server, such as one that holds only the client."""
    if (folder.parent / "unfinished").exists() or not (folder / "initdb").exists():
        return 0
    try:
        said = subprocess.run([folder / "postgres", "--version"], capture_output=True, text=True).stdout
    except OSError:
        return 0
    match = re.search(r"\) (\d+)", said)
    return int(match[1]) if match else 0


def download(prefix: Path, major: int | None) -> Path:
    import rattler

    async def install() -> None:
        wanted = f"postgresql {major}.*" if major else f"postgresql >={OLDEST_MAJOR}"
        records = await rattler.solve(
            ["conda-forge"], [wanted], virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, target_prefix=prefix, show_progress=False)

    log.info("Fetching Postgres from conda-forge (about 160 MB, once)")
    # The folder's path is written into its programs, so it cannot be filled elsewhere and renamed.
    shutil.rmtree(prefix, ignore_errors=True)
    prefix.mkdir(parents=True)
    (prefix / "unfinished").touch()
    try:
        asyncio.run(install())
    except Exception as error:  # Rattler's exceptions share no base class.
        raise PacelineError(
            f"Postgres{f' {major}' if major else ''} is not installed, and fetching it from conda-forge "
            f"failed: {str(error).strip().splitlines()[0]}\n"
            "Install your system's PostgreSQL package, or set PACELINE_DATABASE_URL."
        ) from error
    (prefix / "unfinished").unlink()
    return prefix / "bin"
