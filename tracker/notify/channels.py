"""The kinds of channel. A new kind is a module like these, and its line in `KINDS`."""

from collections.abc import Mapping
from importlib import import_module
from typing import Protocol, cast

from core.channels import Channel
from core.config import Config
from core.errors import InputError, did_you_mean
from reports.notices import Notice
from tracker.notify.web import call, request

KINDS = {
    "slack": "tracker.notify.slack",
    "webhook": "tracker.notify.webhook",
}


class Kind(Protocol):
    def compose(self, id: str, notice: Notice) -> bytes:
        """The JSON to post. It is stored, and is the same at every attempt."""

    def headers(self, channel: Channel, body: bytes) -> Mapping[str, str]:
        """Made at each attempt and never stored, so they may hold a secret."""


def kind_of(channel: Channel) -> Kind:
    return cast(Kind, import_module(KINDS[channel.kind]))


def send_to_channel(name: str, channel: Channel, body: bytes) -> None:
    url, headers = channel.url.get_secret_value(), kind_of(channel).headers(channel, body)
    call(f"The channel {name}", "POST", url, body, headers)


def check_kinds(config: Config, source: str) -> None:
    for name, channel in config.channels.items():
        if channel.kind not in KINDS:
            raise InputError(
                f'{source}: channels.{name}.kind cannot be "{channel.kind}". '
                f"{did_you_mean(channel.kind, KINDS)}"
            )


def check_reachable(name: str, channel: Channel) -> str:
    """Any answer will do, since only a message would show whether the address is right."""
    request(f"The channel {name}", "OPTIONS", channel.url.get_secret_value())
    return "Its server answers. Nothing was posted."
