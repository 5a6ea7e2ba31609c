"""Browsers' sign-ins. Each stands on a token, and ends with it."""

import secrets
from datetime import timedelta

from sqlalchemy import bindparam, delete, func, select
from sqlalchemy.orm import Session

from core.access import BROWSER_ROLES, Caller
from core.errors import InputError
from core.leases import token_file
from db.database import Database
from db.models import SignIn, Token
from tracker.context import Tracker
from tracker.tokens import BY_DIGEST, VALID, digest, short_name

SIGN_IN = "/sign-in"
SIGN_OUT = "/sign-out"
COOKIE = "paceline_sign_in"
LASTS = {"cookie": timedelta(days=30), "link": timedelta(days=1)}
LINK_PREFIX = "link-"
IN_FORCE = (
    select(Token.id, Token.name, Token.role)
    .join(SignIn)
    .where(SignIn.digest == bindparam("digest"), SignIn.kind == bindparam("kind"))
    .where(SignIn.expires_at > func.now(), VALID)
)


def sign_in(session: Session, secret: str) -> str:
    """Takes a token or a link's code, and gives the cookie."""
    if secret.startswith(LINK_PREFIX):
        link = IN_FORCE.with_for_update(of=SignIn)
        token = session.execute(link, {"digest": digest(secret), "kind": "link"}).first()
        if token is None:
            raise InputError("That link has been used, or has expired. The tracker prints one at each start.")
        end(session, secret)
    elif (token := session.execute(BY_DIGEST, {"digest": digest(secret)}).first()) is None:
        raise InputError("That is not a token of this tracker, or it has been revoked.")
    if token.role not in BROWSER_ROLES:
        raise InputError(f"That token is a {token.role}'s. Sign in with a viewer's or a maintainer's.")
    return begin(session, token.id, "cookie")


def sign_in_link(tracker: Tracker, url: str) -> str:
    """It works once. The code follows the #, so no log gets it and no link preview spends it."""
    admin = token_file(tracker.home, "admin").read_text().strip()
    with tracker.database.transaction() as session:
        token_id = session.scalars(select(Token.id).filter_by(digest=digest(admin))).one()
        return f"{url}{SIGN_IN}#{begin(session, token_id, 'link', LINK_PREFIX)}"


def signed_in(database: Database, cookie: str) -> Caller | None:
    with database.engine.connect() as connection:
        row = connection.execute(IN_FORCE, {"digest": digest(cookie), "kind": "cookie"}).first()
    return Caller(short_name(row.name), BROWSER_ROLES[row.role], row.id, "cookie") if row else None


def begin(session: Session, token_id: int, kind: str, prefix: str = "") -> str:
    session.execute(delete(SignIn).where(SignIn.expires_at < func.now()))
    secret = prefix + secrets.token_hex(20)
    session.add(
        SignIn(digest=digest(secret), token_id=token_id, kind=kind, expires_at=func.now() + LASTS[kind])
    )
    return secret


def end(session: Session, secret: str) -> None:
    session.execute(delete(SignIn).filter_by(digest=digest(secret)))
