"""Every point as one long CSV file, for a spreadsheet or a notebook."""

import csv
from codecs import getwriter
from datetime import UTC
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from db.models import Branch, Commit, Point, Position, Project, Series
from reports.spreadsheets import inert
from tracker.archive.files import replacing

COLUMNS = ("project", "branch", "testbed", "case", "metric", "commit", "value", "unit", "date", "subject")
Described = tuple[str, str, str, str]


def write_points(session: Session, path: Path) -> int:
    """Series by series, each oldest first. Gives the number of points."""
    written = 0
    # With a byte-order mark, or Excel reads UTF-8 as something else.
    with replacing(path) as file:
        writer = csv.writer(getwriter("utf-8-sig")(file))
        writer.writerow(COLUMNS)
        for project in session.scalars(select(Project).order_by(Project.name)).all():
            commits = commits_in_order(session, project)
            rank = {id: index for index, id in enumerate(commits)}
            listed = select(Series).filter_by(project_id=project.id)
            for series in session.scalars(listed.order_by(Series.testbed, Series.case, Series.metric)).all():
                key, unit = (
                    [inert(text) for text in (series.testbed, series.case, series.metric)],
                    inert(series.unit),
                )
                points = session.execute(select(Point.commit_id, Point.value).filter_by(series_id=series.id))
                for id, value in sorted(points, key=lambda point: rank[point.commit_id]):
                    branch, sha, date, subject = commits[id]
                    writer.writerow((project.name, branch, *key, sha, value, unit, date, subject))
                    written += 1
    return written


def commits_in_order(session: Session, project: Project) -> dict[int, Described]:
    """A commit stands once, under the first branch that has it. Those that left every branch come last."""
    query = (
        select(Commit.id, Branch.name, Commit.sha, Commit.committed_at, Commit.subject)
        .outerjoin(Position, Position.commit_id == Commit.id)
        .outerjoin(Branch, Branch.id == Position.branch_id)
        .where(Commit.project_id == project.id)
        .order_by(Branch.id, Position.position, Commit.id)
    )
    commits: dict[int, Described] = {}
    for id, branch, sha, at, subject in session.execute(query):
        date = at.astimezone(UTC).isoformat() if at else ""
        commits.setdefault(id, (inert(branch or ""), inert(sha), date, inert(subject)))
    return commits
