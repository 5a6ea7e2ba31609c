"""Who may call the tracker."""

from sqlalchemy.orm import Mapped, mapped_column

from db.models.base import Base, Id, Now


class Token(Base):
    __tablename__ = "tokens"

    id: Mapped[Id]
    name: Mapped[str]
    digest: Mapped[str] = mapped_column(unique=True)
    role: Mapped[str]
    created_at: Mapped[Now]
