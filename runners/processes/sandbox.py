"""The bubblewrap command for a sandbox that sees the system, its own files and the GPUs, and no more."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from uv import find_uv_bin

# A list of what shows, since no list of what to hide could name every key, and the sockets of Docker, of an
# SSH agent or of the private Postgres are as good as keys.
SYSTEM = ("bin", "etc", "etc/resolv.conf", "lib", "lib32", "lib64", "nix", "opt", "sbin", "sys", "usr")
DEVICES = Path("/dev")
ACCELERATORS = ("nvidia*", "gdrdrv", "dxg", "kfd", "dri", "accel", "infiniband")
# The network stays, since builds download and the load comes over loopback.
NAMESPACES = ["--unshare-all", "--unshare-user", "--share-net", "--cap-drop", "ALL"]

Mount = tuple[Path, list[str]]


def sandbox_options(readable: Sequence[Path], writable: Sequence[Path], hidden: Sequence[Path]) -> list[str]:
    """The deeper path wins, so a build's folder shows inside a hidden home. At one depth, hiding wins."""
    # A path inside a writable folder may by now be a link to anywhere.
    wanted = [path for path in (*_always_readable(), *readable) if not _within(path, writable)]
    shown = list(dict.fromkeys(_with_targets(wanted)))
    mounts: list[Mount] = [
        *((path, ["--ro-bind-try", str(path)]) for path in shown),
        (Path("/proc"), ["--proc"]),
        (Path("/dev"), ["--dev"]),
        (Path("/tmp"), ["--tmpfs"]),
        *((Path("/dev", device.name), ["--dev-bind", str(device)]) for device in _accelerators()),
        *((path, ["--bind", str(path)]) for path in writable),
        *_covers(hidden, shown),
    ]
    mounts.sort(key=lambda mount: len(mount[0].parts))
    return [*NAMESPACES, *(word for path, how in mounts for word in (*how, str(path)))]


def _always_readable() -> list[Path]:
    """Of Paceline, only the packages that children run: the folder around them may be a clone with a .env."""
    packages = Path(__file__).parents[2]
    tools = map(Path, (sys.prefix, sys.base_prefix, find_uv_bin()))
    return [
        *(Path("/", name) for name in SYSTEM),
        *tools,
        packages / "runners",
        packages / "engine_under_test",
    ]


def _with_targets(paths: Sequence[Path]) -> Iterator[Path]:
    """A link inside a shown folder is there already, and lacks only what it points at."""
    for path in paths:
        if path.exists():
            yield path.resolve()
            if not _within(path, set(paths) - {path}):
                yield path


def _covers(hidden: Sequence[Path], shown: Sequence[Path]) -> Iterator[Mount]:
    """Under every name by which a hidden path would show."""
    places = {
        folder / secret.relative_to(folder.resolve())
        for secret in (path.resolve() for path in hidden)
        for folder in shown
        if secret.exists() and secret.is_relative_to(folder.resolve())
    }
    for place in sorted(places):
        yield place, ["--tmpfs"] if place.is_dir() else ["--ro-bind", "/dev/null"]


def _accelerators() -> list[Path]:
    return sorted(device for pattern in ACCELERATORS for device in DEVICES.glob(pattern))


def _within(path: Path, folders: Iterable[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)
