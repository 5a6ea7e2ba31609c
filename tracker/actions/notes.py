"""Notes on the charts."""

from datetime import datetime

from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.orm import Session

from db.models import Commit, Note
from tracker.views.paging import Page, page
from tracker.views.projects import NotFound


class NoteView(BaseModel):
    id: int
    sha: str
    text: str
    created_at: datetime


def add_note(session: Session, commit: Commit, text: str) -> NoteView:
    note = Note(commit_id=commit.id, text=text)
    session.add(note)
    session.flush()
    return NoteView(id=note.id, sha=commit.sha, text=text, created_at=note.created_at)


def remove_note(session: Session, id: int) -> None:
    note = session.get(Note, id)
    if note is None:
        raise NotFound(f"There is no note {id}.")
    session.delete(note)


def list_notes(session: Session, project_id: int, cursor: int | None, limit: int) -> Page[NoteView]:
    query = select(Note.id, Note.text, Note.created_at, Commit.sha).join(Commit)
    query = query.where(Commit.project_id == project_id, Note.id >= (cursor or 0))
    rows = session.execute(query.order_by(Note.id).limit(limit + 1)).mappings()
    return page([NoteView(**row) for row in rows], limit, lambda note: note.id)
