"""What people write on the charts."""

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from db.models.base import Base, Id, Now


class Note(Base):
    """It shows on every branch and testbed that has its commit."""

    __tablename__ = "notes"

    id: Mapped[Id]
    commit_id: Mapped[int] = mapped_column(ForeignKey("commits.id"), index=True)
    text: Mapped[str]
    created_at: Mapped[Now]
