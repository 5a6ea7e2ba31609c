"""Writes messages into the outbox, in the transaction of their cause."""

import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from email.message import EmailMessage
from email.utils import parseaddr

from sqlalchemy import exists, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from core.channels import EMAIL
from core.config import Config
from db.models import Message
from reports.notices import Notice
from tracker.notify.channels import kind_of
from tracker.notify.smtp import addressed


@dataclass(frozen=True)
class Audience:
    addresses: list[str]
    channels: list[str]

    def __bool__(self) -> bool:
        return bool(self.addresses or self.channels)


def audience_of(config: Config, projects: Collection[str], also: Sequence[str] = ()) -> Audience:
    notified = [to for name, each in config.projects.items() if name in projects for to in each.notify]
    channels = [name for name, channel in config.channels.items() if any(map(channel.follows, projects))]
    return Audience(list(dict.fromkeys([*notified, *also])), channels)


def post_alert(
    session: Session,
    config: Config,
    key: str,
    email: EmailMessage,
    notice: Notice,
    audience: Audience,
    *,
    topic: str | None = None,
    project_id: int | None = None,
) -> str | None:
    """Gives the Message-ID, which is fixed here, so that a repeat after a crash is the same message.

    None if `key` has been told already.
    """
    if not audience or session.scalar(select(exists().where(Message.key == key))):
        return None
    id = secrets.token_hex(12)
    domain = parseaddr(config.email.sender)[1].partition("@")[2] if config.email else "paceline.invalid"
    message_id = f"<{id}@{domain}>"
    bodies = {name: kind_of(config.channels[name]).compose(id, notice) for name in audience.channels}
    if config.email and audience.addresses:
        bodies[EMAIL] = addressed(email, message_id, config.email.sender, audience.addresses)
    mailboxes = list(dict.fromkeys(parseaddr(address)[1] for address in audience.addresses))
    for channel, body in bodies.items():
        recipients = mailboxes if channel == EMAIL else []
        subject = str(email["Subject"])
        post(session, channel, key, subject, body, topic=topic, project_id=project_id, recipients=recipients)
    return message_id


def post(
    session: Session,
    channel: str,
    key: str,
    subject: str,
    body: bytes,
    *,
    topic: str | None = None,
    replaceable: bool = False,
    project_id: int | None = None,
    recipients: Sequence[str] = (),
) -> None:
    """A channel takes each key once."""
    row = insert(Message).values(
        channel=channel,
        key=key,
        subject=subject,
        body=body,
        topic=topic,
        replaceable=replaceable,
        project_id=project_id,
        recipients=list(recipients),
    )
    session.execute(row.on_conflict_do_nothing())
