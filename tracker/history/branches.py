"""Writes the order of a branch's commits, and of a project's releases, into the database."""

from collections.abc import Sequence
from dataclasses import asdict
from fnmatch import fnmatchcase

from sqlalchemy import delete, insert, select, update
from sqlalchemy.orm import Session

from core import config
from core.config import RELEASES
from core.versions import version_key
from db.models import Branch, Commit, Position, Project
from tracker.history.git import read_commits
from tracker.history.mirror import Mirror

MOST_FILES = 200


class Branches:
    """Each `follow` says whether it changed anything. The caller holds the project's lock."""

    def __init__(self, session: Session, project: Project, settings: config.Project, mirror: Mirror) -> None:
        self.session = session
        self.project = project
        self.settings = settings
        self.mirror = mirror

    def follow_branch(self, name: str, tip: str) -> bool:
        branch = self.branch(name)
        stored = self.stored(branch)
        old_tip = stored[max(stored)] if stored else None
        if old_tip == tip and (len(stored) >= self.settings.backfill or 0 in stored):
            return False
        history = self.mirror.first_parents(tip)
        self.mirror.pin([tip], instead_of=old_tip if old_tip in history else None)
        return self.place(branch, stored, history, self.settings.backfill)

    def follow_tags(self, tags: dict[str, str]) -> bool:
        names = sorted((name for name in tags if matches(name, self.settings.tags)), key=version_key)
        newest_name = {tags[name]: name for name in names}
        history = sorted(newest_name, key=lambda sha: version_key(newest_name[sha]))
        branch = self.branch(RELEASES)
        changed = self.place(branch, self.stored(branch), history, self.settings.backfill)
        placed = select(Commit).join(Position).where(Position.branch_id == branch.id)
        renamed = [c for c in self.session.scalars(placed) if c.tag != newest_name[c.sha]]
        for commit in renamed:
            commit.tag = newest_name[commit.sha]
        if renamed:
            self.mirror.pin([commit.sha for commit in renamed])
        return changed

    def follow_versions(self) -> bool:
        history = sorted(set(self.settings.versions), key=version_key)
        branch = self.branch(RELEASES)
        changed = self.place(branch, self.stored(branch), history, len(history))
        untagged = update(Commit).where(Commit.project_id == self.project.id, Commit.tag.is_(None))
        self.session.execute(untagged.where(Commit.sha.in_(history)).values(tag=Commit.sha))
        return changed

    def branch(self, name: str) -> Branch:
        branch = self.session.scalar(select(Branch).filter_by(project_id=self.project.id, name=name))
        if branch is None:
            branch = Branch(project_id=self.project.id, name=name)
            self.session.add(branch)
            self.session.flush()
        return branch

    def stored(self, branch: Branch) -> dict[int, str]:
        query = select(Position.position, Commit.sha).join(Commit).where(Position.branch_id == branch.id)
        return dict(self.session.execute(query).all())

    def place(self, branch: Branch, stored: dict[int, str], history: list[str], backfill: int) -> bool:
        """Hold the last `backfill` commits of `history`, and all since the oldest one already held."""
        known = set(stored.values())
        oldest_known = next((index for index, sha in enumerate(history) if sha in known), len(history))
        start = min(oldest_known, max(0, len(history) - max(1, backfill)))
        wanted = dict(enumerate(history[start:], start))
        if wanted == stored:
            return False
        first = min(p for p in stored.keys() | wanted.keys() if stored.get(p) != wanted.get(p))
        self.session.execute(
            delete(Position).filter_by(branch_id=branch.id).where(Position.position >= first)
        )
        moved = {position: sha for position, sha in wanted.items() if position >= first}
        ids = self.commit_ids(list(moved.values()))
        if rows := [{"branch_id": branch.id, "position": p, "commit_id": ids[s]} for p, s in moved.items()]:
            self.session.execute(insert(Position), rows)
        return True

    def commit_ids(self, shas: list[str]) -> dict[str, int]:
        ids: dict[str, int] = {}
        for start in range(0, len(shas), 5000):
            batch = shas[start : start + 5000]
            held = select(Commit.sha, Commit.id).filter_by(project_id=self.project.id)
            ids |= dict(self.session.execute(held.where(Commit.sha.in_(batch))).all())
            commits = self.describe([sha for sha in batch if sha not in ids])
            self.session.add_all(commits)
            self.session.flush()
            ids |= {commit.sha: commit.id for commit in commits}
        return ids

    def describe(self, shas: list[str]) -> list[Commit]:
        if not self.settings.repository:
            return [Commit(project_id=self.project.id, sha=version) for version in shas]
        return [
            Commit(
                **asdict(commit) | {"files": commit.files[:MOST_FILES]},
                project_id=self.project.id,
                file_count=len(commit.files),
                ignored=bool(commit.files) and all(map(self.settings.ignores, commit.files)),
            )
            for commit in read_commits(self.mirror.path, shas)
        ]


def matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
