"""Finds or makes the commit behind each of a batch's labels."""

from collections.abc import Collection
from dataclasses import dataclass, field

from sqlalchemy import exists, text, update
from sqlalchemy.orm import Session

from core.config import IMPORTED
from core.errors import InputError
from core.labels import SHORTEST_SHA, is_full_sha, is_sha, longest_spellings, possible_sha
from db.models import Branch, Commit, Position
from tracker.context import Tracker, lock_project
from tracker.history.branches import Branches, add_commits, named
from tracker.history.git import GitError
from tracker.history.mirror import Mirror
from tracker.history.remote import Remote
from tracker.history.sync import fetch_now
from tracker.imports.batch import Header, Label
from tracker.imports.resolving import Resolved, resolve

ON_A_BRANCH = exists().where(
    Position.commit_id == Commit.id, Position.branch_id == Branch.id, Branch.name != IMPORTED
)
# With OFFSET, Postgres looks each start up in the index, and never compares all with all.
STARTING_ALIKE = text(
    """SELECT sha, id FROM unnest(CAST(:starts AS text[])) AS start, LATERAL (
           SELECT sha, id FROM commits
           WHERE project_id = :project AND sha >= start AND sha < start || 'g' OFFSET 0
       ) AS alike"""
)


@dataclass
class Commits:
    ids: dict[str, int] = field(default_factory=dict)
    """By label."""
    resolved: set[int] = field(default_factory=set)
    """Git knows these, and no branch held them when the import began."""
    unknown: list[Label] = field(default_factory=list)
    """To git, or there is no git to ask."""
    warnings: list[str] = field(default_factory=list)


def find_commits(tracker: Tracker, name: str, project_id: int, header: Header) -> Commits:
    """In transactions of its own, so that the project's lock is held only briefly."""
    settings, commits = tracker.config.settings_of(name), Commits()
    mirror = Mirror(tracker.mirror_path(name), tracker.stopping)
    found: dict[str, Resolved] = {}
    if settings.repository:
        with tracker.database.transaction() as session:
            placed = named(project_id, (label.name for label in header.commits)).where(ON_A_BRANCH)
            commits.ids |= dict(session.execute(placed).all())
        if wanted := [label.name for label in header.commits if label.name not in commits.ids]:
            commits.warnings += refresh(tracker, name, project_id, mirror)
            found = resolve(mirror, wanted)
    commits.unknown = [
        each for each in header.commits if each.name not in commits.ids and each.name not in found
    ]
    for label in commits.unknown if settings.repository and header.strict else ():
        if not is_full_sha(label.name):
            raise InputError(
                f'--commit: {Remote.of(settings)} has no commit or tag "{label.name}". Give its full sha.'
            )
    if found or commits.unknown:
        with tracker.database.transaction() as session:
            branches = Branches(session, lock_project(session, name), settings, mirror)
            ids = branches.commit_ids(list(dict.fromkeys(real.sha for real in found.values())))
            for real in (real for real in found.values() if real.tag):
                session.execute(update(Commit).filter_by(id=ids[real.sha], tag=None).values(tag=real.tag))
            commits.resolved = set(ids.values())
            commits.ids |= {label: ids[real.sha] for label, real in found.items()}
            commits.ids |= unknown_ids(session, project_id, commits.unknown)
    return commits


def refresh(tracker: Tracker, name: str, project_id: int, mirror: Mirror) -> list[str]:
    """A forge that is down costs no result, as long as the mirror has been fetched before."""
    try:
        fetch_now(tracker, name, project_id)
    except GitError as error:
        problem = f"Cannot fetch {Remote.of(tracker.config.projects[name])}: {error}"
        if not (mirror.path / "refs").exists() or not mirror.refs("heads"):
            raise InputError(
                f"{problem}\nNothing was stored, since the repository orders the commits."
            ) from None
        return [problem]
    return []


def unknown_ids(session: Session, project_id: int, labels: Collection[Label]) -> dict[str, int]:
    """A short sha and a longer one that starts with it are one commit."""
    names = {label.name for label in labels}
    stored = alike(session, project_id, names)
    longest = longest_spellings(names | stored.keys())
    ids = {longest.get(sha, sha): id for sha, id in stored.items()} | stored
    new: dict[str, Label] = {}
    for label in labels:
        if label.name not in ids and (sha := longest.get(label.name, label.name)) not in ids:
            new.setdefault(sha, label)
    for sha, id in stored.items():
        if sha in longest and longest[sha] not in stored:
            session.execute(update(Commit).filter_by(id=id).values(sha=longest[sha], tag=None))
    described = [
        {
            "sha": sha,
            "tag": None if is_sha(sha) else sha,
            "committed_at": each.time,
            "subject": each.subject,
            "author": each.author,
        }
        for sha, each in new.items()
    ]
    ids |= add_commits(session, project_id, described)
    return {name: ids.get(name) or ids[longest[name]] for name in names}


def alike(session: Session, project_id: int, names: Collection[str]) -> dict[str, int]:
    """The stored commits with these names, and the shas that start like one of them."""
    starts = {name[:SHORTEST_SHA] for name in names if possible_sha(name) == name}
    near = session.execute(STARTING_ALIKE, {"project": project_id, "starts": list(starts)})
    return dict(near.all()) | dict(session.execute(named(project_id, names)).all())
