"""The stored experiments that came from files, and their reports."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.orm import Session

from core.config import Config
from core.experiments.evidence import Evidence
from core.experiments.schedules import next_time
from db.models import Experiment, Job
from reports.experiments.files import Outcome
from tracker.queue.experiments import QUESTION
from tracker.queue.questions import definition_of, launches_so_far
from tracker.views.paging import Page, page
from tracker.views.projects import NotFound

State = Literal["queued", "running", "finished", "cancelled", "abandoned"]
STATES: dict[str, State] = {
    "queued": "queued",
    "leased": "running",
    "done": "finished",
    "cancelled": "cancelled",
    "abandoned": "abandoned",
}
LISTED = select(Experiment).filter_by(purpose=QUESTION, investigation_id=None)


class ExperimentView(BaseModel):
    id: int
    project: str
    testbed: str
    title: str
    schedule: str | None
    created_at: datetime
    state: State
    status: str
    """What the runner is doing, or why the experiment waits."""
    round: int
    """The latest that has begun, counted from 1."""
    jobs: list[int]
    verdict: str | None
    conclusion: str | None


@dataclass(frozen=True)
class ScheduleView:
    project: str
    name: str
    title: str
    cron: str
    next: datetime | None


def find_experiment(session: Session, id: int) -> Experiment:
    if experiment := session.scalar(LISTED.where(Experiment.id == id)):
        return experiment
    raise NotFound(f"There is no experiment {id}.")


def list_experiments(session: Session, cursor: int | None, limit: int) -> Page[ExperimentView]:
    query = LISTED if cursor is None else LISTED.where(Experiment.id <= cursor)
    found = session.scalars(query.order_by(Experiment.id.desc()).limit(limit + 1))
    return page([_view(session, each) for each in found], limit, lambda view: view.id)


def view_experiment(session: Session, id: int) -> ExperimentView:
    return _view(session, find_experiment(session, id))


def _view(session: Session, experiment: Experiment) -> ExperimentView:
    jobs = session.scalars(select(Job).filter_by(experiment_id=experiment.id).order_by(Job.id)).all()
    plain = ("id", "testbed", "title", "schedule", "created_at", "verdict", "conclusion")
    return ExperimentView(
        **{name: getattr(experiment, name) for name in plain},
        project=experiment.project.name,
        state=STATES[jobs[-1].state],
        status=jobs[-1].status,
        round=jobs[-1].first_round + 1,
        jobs=[job.id for job in jobs],
    )


def outcome_of(session: Session, experiment: Experiment) -> Outcome:
    last = select(Job.state).filter_by(experiment_id=experiment.id).order_by(Job.id.desc()).limit(1)
    evidence = Evidence(definition_of(experiment), launches_so_far(session, experiment))
    return Outcome(evidence, finished=session.scalar(last) == "done")


def find_outcome(session: Session, id: int) -> Outcome:
    return outcome_of(session, find_experiment(session, id))


def list_schedules(config: Config) -> list[ScheduleView]:
    return [
        ScheduleView(
            project, name, each.file.title, each.schedule, next_time(each.schedule, datetime.now(UTC))
        )
        for project, settings in config.projects.items()
        for name, each in settings.experiments.items()
    ]
