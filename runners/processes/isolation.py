"""How the code under test is kept from the runner: by its environment, by a user, and by a sandbox."""

import os
import pwd
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from core.secrecy import SECRET_NAME, Hidden
from runners.processes.sandbox import sandbox_options

# Postgres's client reads PGPASSWORD, and systemd names the folder of a service's secrets.
OURS = re.compile(r"PACELINE_.*|PGPASSWORD|PGPASSFILE|CREDENTIALS_DIRECTORY")
RUNNERS_PLACES = re.compile(r"XDG_\w+|TMPDIR|HF_HOME|\w+_CACHE(_DIR)?|CCACHE_DIR|SSH_AUTH_SOCK")
READ_BY_LOADER = ("LD_", "GCONV_PATH")


@dataclass(frozen=True)
class Reach:
    """The files that a build or a launch needs. A command with one is the code under test."""

    home: Path
    writable: Sequence[Path] = ()
    readable: Sequence[Path] = ()


@dataclass(frozen=True)
class Isolation:
    hidden: Hidden = field(default_factory=Hidden)
    user: pwd.struct_passwd | None = None
    bubblewrap: str | None = None
    exposed: Sequence[Path] = ()
    cache: Path | None = None
    """With a user or a sandbox: where downloads and compiled objects are shared between builds."""

    @property
    def name(self) -> str:
        """Empty where the code under test runs as the runner does."""
        parts = [self.user and f"user {self.user.pw_name}", self.bubblewrap and "sandbox"]
        return ", ".join(filter(None, parts))

    def popen_arguments(
        self, command: Sequence[str], cwd: Path | None, env: Mapping[str, str], reach: Reach | None
    ) -> dict[str, Any]:
        inherited = {name: value for name, value in os.environ.items() if not OURS.fullmatch(name)}
        if reach is None:
            return {"args": command, "cwd": cwd, "env": {**inherited, **env}}
        env = {**self._passed_on(inherited, reach), **env}
        arguments: dict[str, Any] = {"args": command, "cwd": cwd, "env": env}
        if self.bubblewrap:
            arguments = self._sandboxed(command, cwd, env, reach)
        if user := self.user:
            groups = os.getgrouplist(user.pw_name, user.pw_gid)
            arguments |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": groups}
        return arguments

    def hand_over(self, folder: Path) -> None:
        """Only for a folder in which the code under test has not run yet, and so has laid no traps."""
        if user := self.user:
            for parent, folders, files in os.walk(folder, topdown=False):
                for name in (*files, *folders):
                    os.lchown(Path(parent, name), user.pw_uid, user.pw_gid)
            os.chown(folder, user.pw_uid, user.pw_gid)

    def share_output(self, descriptor: int) -> None:
        """A script that writes to /dev/stderr opens the file anew, with its own user's rights."""
        if self.user:
            os.fchown(descriptor, self.user.pw_uid, self.user.pw_gid)

    def _passed_on(self, inherited: Mapping[str, str], reach: Reach) -> dict[str, str]:
        kept = {name: value for name, value in inherited.items() if name not in self.hidden.variables}
        if not self.name:
            return kept
        kept = {
            name: value
            for name, value in kept.items()
            if not SECRET_NAME.search(name) and not RUNNERS_PLACES.fullmatch(name)
        }
        who = dict.fromkeys(("USER", "LOGNAME"), self.user.pw_name) if self.user else {}
        return kept | who | {"HOME": str(reach.home), "XDG_CACHE_HOME": str(self.cache or reach.home)}

    def _sandboxed(
        self, command: Sequence[str], cwd: Path | None, env: Mapping[str, str], reach: Reach
    ) -> dict[str, Any]:
        options = sandbox_options(
            [*self.exposed, *reach.readable],
            [*reach.writable, *filter(None, [self.cache])],
            [Path(os.path.expanduser(path)) for path in self.hidden.paths],  # noqa: PTH111
        )
        # Bubblewrap itself starts outside the sandbox, so it must not load a library that a commit built.
        late = {name: value for name, value in env.items() if name.startswith(READ_BY_LOADER)}
        options += [word for name, value in late.items() for word in ("--setenv", name, value)]
        return {
            "args": [self.bubblewrap, *options, "--chdir", str(cwd or reach.home), "--", *command],
            "cwd": "/",
            "env": {name: value for name, value in env.items() if name not in late},
        }
