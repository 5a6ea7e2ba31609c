"""The settings for a project's forge, and the addresses that follow from its repository's."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, SecretStr

from core.settings import Settings, WebUrl


def check_token(token: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[!-~]+", token.get_secret_value().strip()):
        raise ValueError("a token is one word of ASCII characters. Copy it from the forge again")
    return SecretStr(token.get_secret_value().strip())


def check_ssh_key(key: SecretStr) -> SecretStr:
    """ssh refuses a key with Windows line ends, or without the last one."""
    lines = [line.strip() for line in key.get_secret_value().strip().splitlines()]
    if not lines or not lines[0].endswith("PRIVATE KEY-----"):
        raise ValueError('this is not a private key. Name the key\'s file, like { file = "deploy_key" }')
    return SecretStr("\n".join(lines) + "\n")


Token = Annotated[SecretStr, AfterValidator(check_token)]
SshKey = Annotated[SecretStr, AfterValidator(check_ssh_key)]


class GitHub(Settings):
    token: Token
    api_url: WebUrl | None = None
    """Where it cannot be told from the repository's page."""


def is_over_http(repository: str) -> bool:
    return repository.startswith(("http://", "https://"))


def page_of(repository: str) -> str | None:
    """From `https://host/owner/name.git`, `git@host:owner/name` or `ssh://git@host/owner/name`."""
    over_http = re.fullmatch(r"(https?)://(?:[^/]*@)?([^/]+)/(.+?)(?:\.git)?/?", repository)
    if over_http:
        return "{}://{}/{}".format(*over_http.groups())
    over_ssh = re.fullmatch(r"(?:ssh://)?git@([^/:]+)(?::\d+/|[:/])(.+?)(?:\.git)?/?", repository)
    return "https://{}/{}".format(*over_ssh.groups()) if over_ssh else None


def full_name(page: str) -> str:
    """`owner/name`."""
    return urlsplit(page).path.strip("/")


def github_api(page: str) -> str:
    """GitHub's own hosts have the API under a name of its own, and an Enterprise Server under a path."""
    parts = urlsplit(page)
    host = parts.netloc.lower().removeprefix("www.")
    if host == "github.com" or host.endswith(".ghe.com"):
        return f"https://api.{host}"
    return f"{parts.scheme}://{parts.netloc}/api/v3"


def check_forge(
    repository: str | None,
    web_url: str | None,
    git_token: SecretStr | None,
    ssh_key: SecretStr | None,
    github: GitHub | None,
) -> None:
    if git_token and not is_over_http(repository or ""):
        raise ValueError('git_token is for a repository whose address starts with "https://"')
    if ssh_key and not re.match(r"ssh://|[^/:]+:(?!//)", repository or ""):
        raise ValueError('ssh_key is for a repository with an address like "git@host:owner/name.git"')
    page = repository and (web_url or page_of(repository))
    if github and not re.fullmatch(r"[\w.-]+/[\w.-]+", full_name(page or ""), re.ASCII):
        raise ValueError(
            'github needs a repository, and its page. Set web_url, like "https://github.com/owner/name"'
        )
