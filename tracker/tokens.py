"""Tokens, stored hashed. The tracker keeps one for each role in a file that only its user can read."""

import hashlib
import os
import secrets
import socket

from sqlalchemy import delete, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from core.leases import token_file
from db.models import Token
from tracker.context import Tracker

ROLES = ("admin", "runner")


def issue_tokens(tracker: Tracker) -> None:
    """Deleting a token's file and starting again revokes it."""
    for role in ROLES:
        path = token_file(tracker.home, role)
        issuer = f"{socket.gethostname()}:{path}"
        if not path.exists() or not path.read_text().strip():
            with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
                file.write(secrets.token_hex(32) + "\n")
        current = digest(path.read_text().strip())
        with tracker.database.transaction() as session:
            session.execute(delete(Token).where(Token.name == issuer, Token.digest != current))
            new = insert(Token).values(name=issuer, digest=current, role=role)
            session.execute(new.on_conflict_do_update(index_elements=["digest"], set_={"name": issuer}))


def role_of(session: Session, token: str) -> str | None:
    return session.scalar(select(Token.role).filter_by(digest=digest(token)))


def digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
