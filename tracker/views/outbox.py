"""What cannot be sent, and why."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from db.models import Message
from reports.wording import count
from tracker.notify.outbox import is_wanted


def troubles(session: Session) -> list[str]:
    """A sentence for each channel that has failed, with its newest message's reason."""
    failed = select(Message.channel, Message.error).where(is_wanted(), Message.error.is_not(None))
    errors: dict[str, list[str | None]] = {}
    for channel, error in session.execute(failed.order_by(Message.id)):
        errors.setdefault(channel, []).append(error)
    return [
        f"{count(len(each), 'message')} to {channel} could not be sent. {each[-1]}"
        for channel, each in sorted(errors.items())
    ]
