"""The settings of a channel: a chat room or a program that gets the alerts, beside email."""

import re
from collections.abc import Collection, Mapping
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr

from core.errors import did_you_mean
from core.settings import Settings, Words

EMAIL = "email"
"""The name under which mail stands beside the channels."""


def check_secret_url(url: SecretStr) -> SecretStr:
    """No message repeats any part of it."""
    written = url.get_secret_value().strip()
    try:
        parts = urlsplit(written)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not re.fullmatch(r"[!-~]+", written):
        raise ValueError('write it like "https://host/path", in ASCII and with no spaces')
    return SecretStr(written)


class Channel(Settings):
    kind: str
    url: Annotated[SecretStr, AfterValidator(check_secret_url)]
    secret: Annotated[SecretStr, Field(min_length=1)] | None = None
    projects: Words | None = None
    """Whose alerts it gets. By default, every project's."""

    def follows(self, project: str) -> bool:
        return self.projects is None or project in self.projects


def check_channels(channels: Mapping[str, Channel], projects: Collection[str]) -> None:
    if EMAIL in channels:
        raise ValueError(f"channels.{EMAIL}: mail is set up in [email]. Give this channel another name")
    for name, channel in channels.items():
        for project in set(channel.projects or ()) - set(projects):
            raise ValueError(
                f'channels.{name} names the project "{project}", which this file does not have. '
                f"{did_you_mean(project, projects)}"
            )
