"""Turns a runner's settings into its isolation, and tries that out before any commit can be blamed for it."""

import os
import pwd
import shutil
import sys
from pathlib import Path

from core.errors import InputError
from core.hosts import HostSettings
from core.secrecy import Hidden
from runners.causes import telling_line
from runners.processes.isolation import Isolation, Reach
from runners.processes.log import Log
from runners.processes.supervisor import Supervisor

SERVICE_SETTINGS = "/etc/paceline"


def isolation_for(settings: HostSettings, home: Path) -> Isolation:
    hidden = settings.hidden | Hidden(paths=[str(home), SERVICE_SETTINGS])
    if settings.expose and not settings.sandbox:
        raise InputError("expose names paths for the sandbox, which is off. Turn sandbox on too.")
    if not settings.user and not settings.sandbox:
        return Isolation(hidden)
    user = _account(settings.user) if settings.user else None
    return Isolation(
        hidden,
        user,
        _bubblewrap() if settings.sandbox else None,
        [_exposed(path) for path in settings.expose],
        home / "caches" / str(user.pw_uid if user else os.geteuid()),
    )


def try_out(isolation: Isolation, scratch: Path) -> None:
    if not isolation.cache:
        return
    if not isolation.cache.exists():
        isolation.cache.mkdir(parents=True, exist_ok=True)
        isolation.hand_over(isolation.cache)
    if isolation.user:
        scratch.chmod(0o711)  # A command case writes its result in a folder under it.
    with Log(scratch) as log:
        python = [sys.executable, "-c", "import os, sys; os.listdir(sys.argv[1])", str(isolation.cache)]
        finished = Supervisor(log, isolation=isolation).run(python, reach=Reach(isolation.cache))
    if not finished.ok:
        needs = [
            isolation.user and f"The user must be able to run {sys.executable} and enter {isolation.cache}.",
            isolation.bubblewrap and "The sandbox needs user namespaces, which Docker or AppArmor may deny.",
        ]
        raise InputError(
            f"Cannot isolate builds and engines ({isolation.name}): {telling_line(finished.output)}\n"
            + " ".join(filter(None, needs))
        )


def _account(name: str) -> pwd.struct_passwd:
    try:
        account = pwd.getpwnam(name)
    except (KeyError, ValueError):
        raise InputError(f'There is no user "{name}" here. Make one with `useradd --system`.') from None
    if account.pw_uid in (0, os.geteuid()):
        raise InputError(f'The user "{name}" has all of the runner\'s rights. Name one that has none.')
    if os.geteuid() != 0:
        raise InputError(f'Only root can run builds as "{name}". Start the runner as root, or use --sandbox.')
    return account


def _bubblewrap() -> str:
    if not (found := shutil.which("bwrap")):
        raise InputError("The sandbox needs bwrap on the PATH. Install your system's bubblewrap package.")
    return str(Path(found).absolute())


def _exposed(written: str) -> Path:
    path = Path(os.path.abspath(os.path.expanduser(written)))  # noqa: PTH100, PTH111
    if not written or not path.exists():
        raise InputError(f'There is no "{written}" to expose on this machine.')
    return path
