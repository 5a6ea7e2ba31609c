"""Messages wait here, in the transaction of their cause, until their channel has accepted them."""

import logging
import secrets
from collections.abc import Callable
from datetime import timedelta
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate, parseaddr

from sqlalchemy import func, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from core.config import Config
from core.errors import PacelineError
from db.models import Message
from tracker.context import Tracker
from tracker.notify.smtp import send_email

CHANNELS: dict[str, Callable[[Config, list[str], bytes], dict[str, str]]] = {"email": send_email}
LONGEST_WAIT_S = 50

log = logging.getLogger(__name__)


def post_email(
    session: Session,
    config: Config,
    key: str,
    email: EmailMessage,
    to: list[str],
    project_id: int | None = None,
) -> str | None:
    """Gives the Message-ID, which is fixed here, so that a repeat after a crash is the same message."""
    if config.email is None or not to:
        return None
    message_id = f"<{secrets.token_hex(12)}@{parseaddr(config.email.sender)[1].partition('@')[2]}>"
    # Folded, a subject of just under a line reaches some readers with a space in front.
    policy = SMTP.clone(cte_type="7bit", max_line_length=998 if str(email["Subject"]).isascii() else 78)
    email["Message-ID"], email["Date"], email["Auto-Submitted"] = message_id, formatdate(), "auto-generated"
    email["From"], email["To"] = config.email.sender, ", ".join(to)
    row = insert(Message).values(
        key=key,
        project_id=project_id,
        channel="email",
        recipients=list(dict.fromkeys(parseaddr(address)[1] for address in to)),
        subject=str(email["Subject"]),
        body=email.as_bytes(policy=policy),
    )
    return message_id if session.scalar(row.on_conflict_do_nothing().returning(Message.id)) else None


def deliver(tracker: Tracker) -> None:
    """Oldest first, so that a reply follows what it answers."""
    due = select(Message).where(Message.sent_at.is_(None), Message.next_attempt_at <= func.now())
    while True:
        with tracker.database.transaction() as session:
            message = session.scalar(due.order_by(Message.id).limit(1).with_for_update(skip_locked=True))
            if message is None:
                return
            attempt(tracker.config, message)


def attempt(config: Config, message: Message) -> None:
    try:
        refused = CHANNELS[message.channel](config, message.recipients, message.body)
        message.recipients = list(refused)
        problem = "; ".join(f"{who} was refused: {why}" for who, why in refused.items()) or None
    except PacelineError as error:
        problem = str(error)
    message.attempts += 1
    if problem is None:
        message.sent_at = func.now()
        log.info("Sent: %s", message.subject)
    else:
        wait_s = min(2 ** min(message.attempts, 6), LONGEST_WAIT_S)
        message.next_attempt_at = func.clock_timestamp() + timedelta(seconds=wait_s)
        if problem != message.error:
            log.warning("Mail waits in the outbox, and will be retried. %s", problem)
    message.error = problem
