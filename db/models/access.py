"""Who may call the tracker. Only the SHA-256 of each secret is stored."""

from datetime import datetime

from sqlalchemy import ForeignKey, Index, text
from sqlalchemy.orm import Mapped, mapped_column

from db.models.base import Base, Id, Now


class Token(Base):
    __tablename__ = "tokens"
    __table_args__ = (Index(None, "name", unique=True, postgresql_where=text("revoked_at IS NULL")),)

    id: Mapped[Id]
    name: Mapped[str]
    digest: Mapped[str] = mapped_column(unique=True)
    role: Mapped[str]
    created_at: Mapped[Now]
    revoked_at: Mapped[datetime | None]
    """The row stays, so that a file that still holds the token cannot bring it back."""


class SignIn(Base):
    __tablename__ = "sign_ins"

    digest: Mapped[str] = mapped_column(primary_key=True)
    token_id: Mapped[int] = mapped_column(ForeignKey("tokens.id", ondelete="CASCADE"))
    kind: Mapped[str]
    """A browser's `cookie`, or a `link` that can be exchanged for one."""
    expires_at: Mapped[datetime]
