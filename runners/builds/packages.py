"""What is installed in an engine's environment."""

import json
import re
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

NOTABLE = ("torch", "triton", "transformers", "flashinfer-python", "sgl-kernel", "sglang-kernel")


def normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def installed(prefix: Path) -> dict[str, str]:
    """Names and versions, read from the names of pip's and conda's own records."""
    found = {}
    for record in prefix.glob("conda-meta/*-*-*.json"):
        name, version, _build = record.stem.rsplit("-", 2)
        found[name] = version
    for record in prefix.glob("lib/python*/site-packages/*-*.dist-info"):
        name, version = record.stem.split("-", 1)
        found[normalised(name)] = version
    return dict(sorted(found.items()))


def describe(prefix: Path, engine: str) -> dict[str, str]:
    """The engine's own version stands apart, so `packages` changes only when a dependency does."""
    packages = installed(prefix)
    details = {name: packages[name] for name in NOTABLE if name in packages}
    if engine in packages:
        details["version"] = packages.pop(engine)
    if day := _published(prefix, engine):
        details["released"] = day
    if packages:
        details["packages"] = " ".join(f"{name}=={version}" for name, version in packages.items())
    return details


def _published(prefix: Path, name: str) -> str | None:
    """Only conda's records tell."""
    for record in prefix.glob(f"conda-meta/{name}-[0-9]*.json"):
        with suppress(ValueError, KeyError, TypeError):
            stamp = json.loads(record.read_bytes())["timestamp"]
            # Some installers write seconds, and others milliseconds.
            return datetime.fromtimestamp(stamp / 1000 if stamp > 1e11 else stamp, UTC).date().isoformat()
    return None
