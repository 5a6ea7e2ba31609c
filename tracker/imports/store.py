"""Stores a batch, all of it or none, and has it searched. Storing it twice changes nothing."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from sqlalchemy import any_, func, select, text, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from core.labels import is_full_sha
from core.receipts import Receipt
from db import models
from db.models import Commit, Position, Project, Tracking
from db.packing import integers
from reports.wording import count
from tracker.alerts.imported import search_imported
from tracker.context import Tracker, lock_project
from tracker.history.branches import Branches
from tracker.history.mirror import Mirror
from tracker.history.sync import hint
from tracker.imports.batch import NO_FACTS, Batch, Header, Label, Rows
from tracker.imports.commits import ON_A_BRANCH, Commits, find_commits
from tracker.imports.locks import lock_imports
from tracker.imports.loose import place_loosely
from tracker.imports.points import Numbers, add_values, mark_measured, series_ids
from tracker.imports.runs import add_runs
from tracker.queue.backlog import reconcile_backlog
from tracker.queue.results import facts_ids
from tracker.views.headlines import found_in_imports

MANY_VALUES = 20_000


def import_batch(tracker: Tracker, name: str, batch: Batch) -> Receipt:
    header = batch.header
    with tracker.database.transaction() as session:
        session.execute(insert(Project).values(name=name).on_conflict_do_nothing())
        project_id = session.scalars(select(Project.id).filter_by(name=name)).one()
        # Its thresholds are in a configuration that this process lacks, so the search is the tracker's.
        foreign = name not in tracker.config.projects and session.get(models.Mirror, project_id) is not None
    with tracker.database.transaction() as session:
        lock_imports(session, project_id)
        commits = find_commits(tracker, name, project_id, header)
        writer = Writer.of(tracker, session, name, header, commits)
        for rows in batch.by_series():
            writer.write(rows)
        project = lock_project(session, name)
        writer.finish(project_id)
        warnings = [*commits.warnings, *writer.warnings(), *place(tracker, session, project, header, commits)]
        newest = newest_of(session, commits)
        if writer.new >= MANY_VALUES:
            session.execute(text("ANALYZE commits, positions, trackings, series, points, imported_runs"))
    searched = None if foreign else search_imported(tracker, name, wait=True)
    with tracker.database.transaction() as session:
        lock_project(session, name).needs_judging = True
        if foreign:
            hint(session, name)
        testbeds = list(dict.fromkeys(each.testbed for each in header.series))
        return Receipt(
            project=name,
            testbeds=testbeds,
            commits=len(set(commits.ids.values())),
            series=len(set(writer.series.tolist())),
            values=writer.seen,
            new_values=writer.new,
            newest=newest,
            warnings=warnings,
            regressions=None
            if searched is None
            else found_in_imports(session, project_id, testbeds, searched),
        )


@dataclass
class Writer:
    """Turns the header's indexes into ids. What it writes shows only once the transaction ends."""

    session: Session
    header: Header
    series: Numbers
    commits: Numbers
    facts: list[tuple[int, int]]
    seen: int = 0
    new: int = 0
    changed: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    """By testbed, the indexes of the commits that got a new value."""
    mixed: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, tracker: Tracker, session: Session, name: str, header: Header, commits: Commits) -> "Writer":
        """Runners make series and facts too, and must not have to wait for the import's end."""
        with tracker.database.transaction() as brief:
            series = series_ids(brief, lock_project(brief, name).id, header.series, header.directed)
            ids = facts_ids(
                brief, [part for each in header.facts for part in (each.conditions, each.details)]
            )
        commit_ids = np.array([commits.ids[label.name] for label in header.commits], dtype=np.int64)
        return cls(session, header, series, commit_ids, list(zip(ids[::2], ids[1::2], strict=True)))

    def write(self, rows: Rows) -> None:
        series, commits = self.series[rows["series"]], self.commits[rows["commit"]]
        new = rows[add_values(self.session, series, commits, rows["file"], rows["value"])]
        self.seen, self.new = self.seen + len(rows), self.new + len(new)
        by_testbed = defaultdict(list)
        for index in np.unique(new["series"]).tolist():
            by_testbed[self.header.series[index].testbed].append(index)
        for testbed, indexes in by_testbed.items():
            self.changed[testbed].update(np.unique(new["commit"][np.isin(new["series"], indexes)]).tolist())
        if len(runs := rows[rows["facts"] != NO_FACTS]):
            names = [self.header.series[index] for index in runs["series"].tolist()]
            facts = [self.facts[index] for index in runs["facts"].tolist()]
            self.mixed |= add_runs(self.session, self.commits[runs["commit"]].tolist(), names, facts)

    def finish(self, project_id: int) -> None:
        header, ids = self.header, self.commits.tolist()
        for testbed, indexes in self.changed.items():
            sources = {ids[index]: header.files[header.commits[index].file] for index in sorted(indexes)}
            mark_measured(self.session, testbed, sources)
        if header.directed:
            again = update(Tracking).where(
                Tracking.commit_id == any_(integers(ids)), Tracking.source.is_not(None)
            )
            self.session.execute(again.values(scanned=False))

    def warnings(self) -> list[str]:
        if not self.mixed:
            return []
        more = f" (and {count(len(self.mixed) - 1, 'more case')})" if len(self.mixed) > 1 else ""
        return [
            f'"{min(self.mixed)}"{more} has results of one commit under different conditions, which now '
            "count as repeats. To keep them apart, give each kind a --case or --testbed of its own."
        ]


def place(
    tracker: Tracker, session: Session, project: Project, header: Header, commits: Commits
) -> list[str]:
    """Puts the commits on branches, and says which of them it could not."""
    settings, warnings = tracker.config.settings_of(project.name), []
    if header.proposed:
        return []
    if commits.resolved:
        branches = Branches(session, project, settings, Mirror(tracker.mirror_path(project.name)))
        changed = branches.follow_mirror()
        unplaced = select(Commit.id).where(Commit.id == any_(integers(commits.resolved)), ~ON_A_BRANCH)
        if session.scalar(unplaced.limit(1)):
            changed = branches.follow_mirror(imported=True) or changed
        if changed:
            reconcile_backlog(session, project, settings)
    # One commit that the repository lacks is most likely a fork's, and several are a history.
    lone = settings.repository and len(header.commits) == 1 and is_full_sha(header.commits[0].name)
    if not lone and (homeless := without_branch(session, commits)):
        ids = [commits.ids[label.name] for label in header.commits]
        loose = list(dict.fromkeys(commits.ids[label.name] for label in homeless))
        place_loosely(session, project.id, loose, [(ids[a], ids[b]) for a, b in header.follows])
        if settings.repository:
            first = homeless[0]
            warnings.append(
                f'The repository lacks {count(len(loose), "commit")}, such as "{first.name}" of '
                f'{header.files[first.file]}. They are charted as the branch "(imported)".'
            )
    apart = select(Commit.sha).where(
        Commit.id == any_(integers(commits.ids.values() if lone else commits.resolved))
    )
    if shas := session.scalars(apart.where(~ON_A_BRANCH)).all():
        warnings.append(
            f"No tracked branch holds {count(len(shas), 'commit')}, such as {shas[0][:7]}, on its "
            "first-parent line. Such results are stored, and charted once one does."
        )
    return warnings


def without_branch(session: Session, commits: Commits) -> list[Label]:
    """A process that lacks the configuration has no git to ask, though the tracker may know the commits."""
    ids = integers(commits.ids[label.name] for label in commits.unknown)
    placed = set(session.scalars(select(Commit.id).where(Commit.id == any_(ids), ON_A_BRANCH)))
    return [label for label in commits.unknown if commits.ids[label.name] not in placed]


def newest_of(session: Session, commits: Commits) -> str:
    own = select(Commit.sha).where(Commit.id == any_(integers(commits.ids.values())))
    latest = select(func.max(Position.position)).where(Position.commit_id == Commit.id).scalar_subquery()
    return session.scalars(own.order_by(latest.desc().nulls_last(), Commit.id.desc()).limit(1)).one()
