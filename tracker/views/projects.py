"""Projects, and the choice of one line: a branch on a testbed."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from pydantic import BaseModel
from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from core.config import DEFAULT_TESTBED, IMPORTED, RELEASES, Config
from core.errors import PacelineError, did_you_mean
from db.models import Branch, Mirror, Position, Project, Series, Tracking
from tracker.history.forge import web_url


class NotFound(PacelineError):
    pass


class ProjectView(BaseModel):
    name: str
    branches: list[str]
    testbeds: list[str]
    web_url: str | None
    fetched_at: datetime | None
    error: str | None
    """Why the latest fetch failed."""


@dataclass(frozen=True)
class LineKey:
    project: str
    project_id: int
    branch: str | None
    branch_id: int | None
    """None until the first fetch."""
    testbed: str


def list_projects(session: Session, config: Config) -> list[ProjectView]:
    """Also those that have left the configuration, whose results stay."""
    return [
        view_project(session, config, row) for row in session.scalars(select(Project).order_by(Project.id))
    ]


def project_names(session: Session) -> Sequence[str]:
    return session.scalars(select(Project.name).order_by(Project.id)).all()


def view_project(session: Session, config: Config, project: Project) -> ProjectView:
    settings = config.projects.get(project.name)
    wanted = settings.branches if settings else []
    in_use = (Branch.name != IMPORTED) | exists().where(Position.branch_id == Branch.id)
    branches = session.scalars(select(Branch.name).filter_by(project_id=project.id).where(in_use))
    configured = settings.testbeds if settings else []
    measured_on = session.scalars(select(Series.testbed).filter_by(project_id=project.id).distinct()).all()
    testbeds = [*configured, *sorted(measured_on)]
    if not set(configured) & set(measured_on):
        testbeds = [
            *sorted(measured_on),
            *configured,
        ]  # Until a runner reports, there is only imported history.
    mirror = session.get(Mirror, project.id)
    return ProjectView(
        name=project.name,
        branches=sorted(branches, key=lambda b: (b == IMPORTED, b == RELEASES, [*wanted, b].index(b), b)),
        testbeds=list(dict.fromkeys(testbeds)),
        web_url=web_url(settings) if settings else None,
        fetched_at=mirror.fetched_at if mirror else None,
        error=mirror.error if mirror else None,
    )


def find_project(session: Session, name: str) -> Project:
    projects = {project.name: project for project in session.scalars(select(Project))}
    if name not in projects:
        raise NotFound(f'There is no project "{name}". {did_you_mean(name, projects)}')
    return projects[name]


def find_line(
    session: Session, config: Config, name: str, branch: str | None = None, testbed: str | None = None
) -> LineKey:
    """By default, the project's first testbed and first branch. For imports, the first that has any."""
    project = find_project(session, name)
    view = view_project(session, config, project)
    for kind, chosen, valid in (("branch", branch, view.branches), ("testbed", testbed, view.testbeds)):
        if chosen and chosen not in valid:
            raise NotFound(f'{name} has no {kind} "{chosen}". {did_you_mean(chosen, valid)}')
    testbed = testbed or next(iter(view.testbeds), DEFAULT_TESTBED)
    if not branch and len(view.branches) > 1 and testbed not in config.settings_of(name).testbeds:
        branch = next((each for each in view.branches if has_results(session, project, each, testbed)), None)
    branch = branch or next(iter(view.branches), None)
    branch_id = session.scalar(select(Branch.id).filter_by(project_id=project.id, name=branch))
    return LineKey(name, project.id, branch, branch_id, testbed)


def has_results(session: Session, project: Project, branch: str, testbed: str) -> bool:
    placed = select(Position.position).join(Branch).filter_by(project_id=project.id, name=branch)
    measured = placed.join(Tracking, Tracking.commit_id == Position.commit_id).filter_by(testbed=testbed)
    return session.scalar(measured.limit(1)) is not None
