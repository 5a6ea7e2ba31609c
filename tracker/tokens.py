"""Tokens, stored hashed: those that people make, and two in files that only the tracker's user can read."""

import hashlib
import os
import re
import secrets
import socket
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel
from sqlalchemy import bindparam, func, select, text, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from core.access import ROLES, Caller
from core.errors import InputError, did_you_mean
from core.leases import token_file
from db.database import Database
from db.models import Token
from tracker.context import Tracker

FILE_ROLES = ("admin", "runner")
NAME = re.compile(r"\w[\w.@+-]{0,99}(?<!\.token)")
VALID = Token.revoked_at.is_(None)
BY_DIGEST = select(Token.id, Token.name, Token.role).where(Token.digest == bindparam("digest"), VALID)


class TokenView(BaseModel, from_attributes=True):
    name: str
    role: str
    created_at: datetime


def create_token(session: Session, name: str, role: str) -> str:
    """Gives the secret, which cannot be had again."""
    if role not in ROLES:
        raise InputError(f'There is no role "{role}". {did_you_mean(role, ROLES)}')
    if not NAME.fullmatch(name):
        raise InputError(
            f"{name!r} cannot name a token. Use up to 100 letters, digits and . _ - @ +, "
            'with no ".token" at the end.'
        )
    secret = new_token()
    new = insert(Token).values(name=name, role=role, digest=digest(secret)).on_conflict_do_nothing()
    if session.scalar(new.returning(Token.id)) is None:
        raise InputError(f'There is already a token "{name}". Revoke it first, or choose another name.')
    return secret


def list_tokens(session: Session) -> list[TokenView]:
    rows = session.scalars(select(Token).where(VALID).order_by(Token.id))
    return [TokenView.model_validate(row) for row in rows]


def revoke_tokens(session: Session, name: str) -> list[TokenView]:
    """`runner.token` names that file of every tracker on the database."""
    tokens = session.scalars(select(Token).where(VALID)).all()
    named = [token for token in tokens if name in (token.name, short_name(token.name))]
    if not named:
        names = {short_name(token.name) for token in tokens}
        raise InputError(f'There is no token "{name}". {did_you_mean(name, names)}')
    for token in named:
        token.revoked_at = func.now()
    return [TokenView.model_validate(token) for token in named]


def holder_of(database: Database, token: str) -> Caller | None:
    """Asked at every request, so that revoking takes effect at once, on every tracker."""
    with database.engine.connect() as connection:
        row = connection.execute(BY_DIGEST, {"digest": digest(token)}).first()
    return Caller(short_name(row.name), row.role, row.id, "token") if row else None


def issue_tokens(tracker: Tracker) -> None:
    """A file that was deleted, or whose token was revoked, gets a new token."""
    for role in FILE_ROLES:
        path = token_file(tracker.home, role)
        name = f"{socket.gethostname()}:{path}"
        with tracker.database.transaction() as session:
            # Trackers that start at once may share the file.
            session.execute(text("LOCK TABLE tokens IN SHARE ROW EXCLUSIVE MODE"))
            token = path.read_text().strip() if path.exists() else ""
            if not token or session.scalar(select(Token.revoked_at).filter_by(digest=digest(token))):
                token = write_token(path)
            replaced = update(Token).where(Token.name == name, Token.digest != digest(token), VALID)
            session.execute(replaced.values(revoked_at=func.now()))
            new = insert(Token).values(name=name, digest=digest(token), role=role)
            session.execute(new.on_conflict_do_update(index_elements=["digest"], set_={"name": name}))


def write_token(path: Path) -> str:
    token = new_token()
    try:
        path.unlink(missing_ok=True)
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            file.write(token + "\n")
    except OSError as error:
        raise InputError(
            f"{path} holds no valid token, and cannot be written: {error.strerror}. Put a new secret in it."
        ) from error
    return token


def new_token() -> str:
    """The prefix lets a secret scanner know one."""
    return f"paceline_{secrets.token_hex(32)}"


def short_name(name: str) -> str:
    """A file's token is named after its machine and path, which pages do not show."""
    return name.rpartition("/")[2]


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
