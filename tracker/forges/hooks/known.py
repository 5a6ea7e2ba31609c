"""The forges whose webhooks are understood."""

from typing import Protocol

from tracker.forges.hooks import gitea, github, gitlab
from tracker.forges.hooks.delivery import Delivery


class Forge(Protocol):
    @property
    def EVENT_HEADERS(self) -> tuple[str, ...]: ...

    @property
    def FETCHING_EVENTS(self) -> tuple[str, ...]:
        """Those that move a branch or a tag."""

    @property
    def ADVICE(self) -> str:
        """For a delivery that is not genuine."""

    def is_genuine(self, delivery: Delivery, secret: str) -> bool: ...


# Gitea also sends GitHub's headers, so its own are looked for first.
FORGES: dict[str, Forge] = {"gitea": gitea, "gitlab": gitlab, "github": github}


def recognise(delivery: Delivery) -> tuple[str, str]:
    """The forge and the event. A script that names neither is taken for a push on GitHub."""
    for name, forge in FORGES.items():
        if event := delivery.header(*forge.EVENT_HEADERS):
            return name, event
    return "github", "push"
