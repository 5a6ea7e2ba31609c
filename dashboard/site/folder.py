"""Puts a site in its folder, and touches no file there that an export did not write."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

from core.errors import InputError

MANIFEST = ".paceline-site"
"""The names that the latest export wrote, one a line."""


def write_site(folder: Path, files: Iterable[tuple[str, bytes]]) -> list[str]:
    """Gives the names. Nothing is replaced until all is written."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        manifest = folder / MANIFEST
        earlier = set(manifest.read_text(encoding="utf-8").split()) if manifest.exists() else set()
        present = {path.name for path in folder.iterdir()}
        with TemporaryDirectory(dir=folder, prefix=MANIFEST) as staging:
            names = []
            for name, content in files:
                if name in present - earlier:
                    raise InputError(
                        f"{folder / name} was not written by an export. Move it, or choose another folder."
                    )
                Path(staging, name).write_bytes(content)
                names.append(name)
            record(manifest, earlier.union(names))
            for name in names:
                shutil.move(Path(staging, name), folder / name)
        for name in present & earlier.difference(names):
            (folder / name).unlink()
        record(manifest, names)
    except FileExistsError:
        raise InputError(f"{folder} is a file. Give --site a folder.") from None
    except OSError as error:
        raise InputError(f"Cannot write the site to {folder}: {error.strerror}.") from None
    return names


def record(manifest: Path, names: Iterable[str]) -> None:
    manifest.write_text("".join(f"{name}\n" for name in sorted(names)), encoding="utf-8")
