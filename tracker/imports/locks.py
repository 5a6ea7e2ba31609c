"""A project's imports take turns. The lock is their own, so that a long one holds up no runner."""

from sqlalchemy import func, select
from sqlalchemy.orm import Session

IMPORT_LOCKS = 0x696D_706F  # "impo"


def lock_imports(session: Session, project_id: int) -> None:
    """Until the transaction ends. Whoever holds the project's own lock must not wait for this one."""
    session.execute(select(func.pg_advisory_xact_lock(IMPORT_LOCKS, project_id)))


def try_to_lock_imports(session: Session, project_id: int) -> bool:
    return bool(session.scalar(select(func.pg_try_advisory_xact_lock(IMPORT_LOCKS, project_id))))
