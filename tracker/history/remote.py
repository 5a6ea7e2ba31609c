"""Reaches a repository on its forge. A secret goes in no command line, and in no file that outlasts git."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile
from threading import Event
from typing import Self
from urllib.parse import unquote

from pydantic import SecretStr

from core.config import Project
from core.prose import sentence
from core.secrecy import mask
from tracker.history.git import GitError, git, without_password

ANY_USER = "x-access-token"
"""GitHub, GitLab and Gitea all take an access token as the password of any name."""
HELPER = '!f() { test "$1" != get || printf "username=%s\\npassword=%s\\n" "$FORGE_USER" "$FORGE_TOKEN"; }; f'
GIVE_UP_WHEN_STALLED = {"GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": "120"}
FIXES = {
    "could not read Username|could not read Password": "If the repository is private, set git_token.",
    "Authentication failed|error: 403": "Check that git_token has not expired, and may read the repository.",
    "Permission denied \\(": "Set ssh_key to a key that may read the repository, and has no passphrase.",
    "Host key verification failed": "Add the host's key to ~/.ssh/known_hosts of the tracker's user.",
}


@dataclass(frozen=True, repr=False)
class Remote:
    repository: str
    token: SecretStr | None = None
    ssh_key: SecretStr | None = None

    @classmethod
    def of(cls, project: Project) -> Self:
        return cls(project.repository or "", project.git_token, project.ssh_key)

    def __str__(self) -> str:
        return without_password(self.repository)

    def heads(self, folder: Path) -> list[str]:
        """The names of its branches. `folder` is any that exists."""
        listed = self.run(folder, ["ls-remote", "--heads"], [], timeout_s=60)
        return [line.partition("refs/heads/")[2] for line in listed.splitlines()]

    def run(
        self,
        folder: Path,
        command: Sequence[str],
        refspecs: Sequence[str],
        *,
        timeout_s: float,
        cancel: Event | None = None,
    ) -> str:
        address, options, login = self.login()
        with self.key_file() as ssh:
            arguments = [*options, *command, "--", address, *refspecs]
            env = GIVE_UP_WHEN_STALLED | login | ssh
            try:
                return git(folder, *arguments, env=env, timeout_s=timeout_s, cancel=cancel)
            except GitError as error:
                raise GitError(with_fix(mask(str(error), [login.get("FORGE_TOKEN", "")]))) from None

    def login(self) -> tuple[str, list[str], dict[str, str]]:
        """git's address, options and variables. A password in the address is treated like a token."""
        parts = re.match(r"(https?://)(?:([^/:]*)(?::([^/]*))?@)?([^/]+)", self.repository)
        scheme, user, password, host = parts.groups("") if parts else ("",) * 4
        token = self.token.get_secret_value() if self.token else unquote(password)
        if not token:
            return self.repository, [], {}
        # The user's own helpers would store the token. A host that git is redirected to gets none.
        options = ["-c", "credential.helper=", "-c", f"credential.{scheme}{host}.helper={HELPER}"]
        return str(self), options, {"FORGE_USER": unquote(user) or ANY_USER, "FORGE_TOKEN": token}

    @contextmanager
    def key_file(self) -> Iterator[dict[str, str]]:
        if self.ssh_key is None:
            yield {}
            return
        with NamedTemporaryFile("w", prefix="paceline-key-") as file:
            file.write(self.ssh_key.get_secret_value())
            file.flush()
            ssh = os.environ.get("GIT_SSH_COMMAND", "ssh")
            options = f"-i {shlex.quote(file.name)} -o IdentitiesOnly=yes -o BatchMode=yes"
            yield {"GIT_SSH_COMMAND": f"{ssh} {options}"}


def with_fix(problem: str) -> str:
    fix = next((fix for sign, fix in FIXES.items() if re.search(sign, problem)), None)
    return f"{sentence(problem)} {fix}" if fix else problem
