"""Gathers all that is known about a regression, for its email and its page."""

import shlex

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from core import config
from core.alerts.model import Finding
from core.config import DEFAULT_TESTBED, RELEASES
from core.jobs import case_of
from db.models import Commit, Point, Position, Regression, Series
from reports.email.alert import Alert, CommitCard, Trace
from reports.findings import lead
from tracker.alerts.records import finding_of
from tracker.alerts.related import launches_at, related_changes
from tracker.context import Tracker
from tracker.history import forge
from tracker.links import chart_path, regression_path

MOST_SUSPECTS = 15
MOST_FILES = 12
LOG_LINES = 25
TRACE_BEFORE, TRACE_AFTER = 40, 20


def alert_of(tracker: Tracker, session: Session, regression: Regression) -> Alert:
    branch, finding = regression.branch, finding_of(regression)
    settings = tracker.config.projects.get(branch.project.name)
    placed = select(Position.commit_id, Position.position).filter_by(branch_id=branch.id)
    ends = placed.where(Position.commit_id.in_((regression.base_id, regression.head_id)))
    span = sorted(position for _, position in session.execute(ends))
    on_branch = len(span) == 2
    named = regression.culprit is not None
    suspects = [regression.head]
    if on_branch and not named:
        newest = range(max(span[0], span[1] - MOST_SUSPECTS) + 1, span[1] + 1)
        suspects = [commit for _, commit in commits_at(session, branch.id, newest)]
    before, after = (
        launches_at(session, id, regression.testbed) for id in (regression.base_id, regression.head_id)
    )
    failed = [launch for launch in after if launch.failure_kind and finding is None]
    return Alert(
        id=regression.id,
        project=branch.project.name,
        branch=branch.name,
        testbed=regression.testbed,
        confirmed=is_confirmed(regression, finding),
        finding=finding,
        reason=regression.reason,
        base=commit_card(settings, regression.base),
        suspects=[commit_card(settings, commit) for commit in suspects],
        suspect_count=span[1] - span[0] if on_branch and not named else 1,
        named=named,
        related=related_changes(before, after),
        log_tail="\n".join(failed[-1].log.splitlines()[-LOG_LINES:]) if failed else "",
        trace=trace(session, regression, finding, *span) if finding and on_branch else None,
        reproduce=reproduce(settings, regression, finding)
        if settings and settings.cases_on(regression.testbed) and not regression.combination
        else None,
        features=(regression.combination or {}).get("features", []),
        url=tracker.url + regression_path(regression.id),
        chart_url=tracker.url
        + chart_path(
            branch.project.name, branch.name, regression.testbed, lead(finding).key[0] if finding else None
        ),
    )


def is_confirmed(regression: Regression, finding: Finding | None) -> bool:
    if regression.state in ("suspected", "unconfirmed"):
        return False
    return regression.culprit is not None if finding is None else finding.reason != "unconfirmed"


def commit_card(settings: config.Project | None, commit: Commit) -> CommitCard:
    web = forge.web_url(settings) if settings else None
    number = forge.pull_request(commit.subject)
    return CommitCard(
        sha=commit.sha,
        name=commit.name if commit.tag in (None, commit.sha) else f"{commit.name} ({commit.tag})",
        subject=commit.subject,
        author=commit.author,
        url=None if commit.tag == commit.sha else forge.commit_url(web, commit.sha),
        pull_request=number,
        pull_request_url=forge.pull_request_url(web, number),
        files=commit.files[:MOST_FILES],
        file_count=commit.file_count,
    )


def commits_at(session: Session, branch_id: int, positions: range) -> list[tuple[int, Commit]]:
    query = select(Position.position, Commit).join(Commit).where(Position.branch_id == branch_id)
    query = query.where(Position.position.between(positions.start, positions.stop - 1))
    return [(position, commit) for position, commit in session.execute(query.order_by(Position.position))]


def trace(session: Session, regression: Regression, finding: Finding, base: int, head: int) -> Trace:
    case, metric = lead(finding).key
    commits = commits_at(session, regression.branch_id, range(base - TRACE_BEFORE, head + TRACE_AFTER + 1))
    medians = (
        select(Point.commit_id, func.percentile_cont(0.5).within_group(Point.value))
        .join(Series, Series.id == Point.series_id)
        .filter_by(
            project_id=regression.branch.project_id, testbed=regression.testbed, case=case, metric=metric
        )
        .where(Point.commit_id.in_([commit.id for _, commit in commits]))
        .group_by(Point.commit_id)
    )
    values = dict(session.execute(medians).all())
    first = commits[0][0]
    names = [commit.tag or commit.name for _, commit in commits]
    return Trace(names, [values.get(commit.id) for _, commit in commits], base - first, head - first)


def reproduce(settings: config.Project, regression: Regression, finding: Finding | None) -> str:
    ends = [
        commit.sha[:12] if settings.repository else commit.sha
        for commit in (regression.base, regression.head)
    ]
    words = ["--project", regression.branch.project.name]
    if regression.branch.name == RELEASES and settings.repository:
        words.append("--no-merge-base")
    if regression.testbed != DEFAULT_TESTBED:
        words += ["--testbed", regression.testbed]
    if finding and (case := case_of(lead(finding).key[0], settings.cases)):
        words += ["--case", case]
    words = [*words, "--", *ends] if any(end.startswith("-") for end in ends) else [*ends, *words]
    return shlex.join(["paceline", "compare", *words])
