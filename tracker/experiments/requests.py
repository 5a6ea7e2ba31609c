"""Starts, cancels and resumes an experiment. Each of these takes its project's lock."""

import re
from collections.abc import Iterator

from sqlalchemy import select
from sqlalchemy.orm import Session

from core.errors import InputError, did_you_mean
from core.experiments.definition import Definition
from db.models import Arm, Experiment, Job, Project
from tracker.actions.queue import cancel_job
from tracker.alerts.evidence import UNFINISHED
from tracker.context import Tracker, lock_project
from tracker.history.mirror import Mirror
from tracker.queue.experiments import QUESTION
from tracker.queue.questions import plan_next
from tracker.views.experiments import find_experiment
from tracker.views.projects import NotFound

SECRET_NAME = re.compile(r"(^|[_-])(token|key|secret|password|authorization)$", re.IGNORECASE)


def start(
    tracker: Tracker,
    session: Session,
    project: str,
    testbed: str | None,
    definition: Definition,
    schedule: str | None = None,
) -> Experiment:
    projects = tracker.config.projects
    if project not in projects:
        raise NotFound(f'There is no project "{project}". {did_you_mean(project, projects)}')
    testbeds = projects[project].testbeds
    if testbed and testbed not in testbeds:
        raise NotFound(f'{project} has no testbed "{testbed}". {did_you_mean(testbed, testbeds)}')
    for name in _written_secrets(definition):
        raise InputError(
            f"{name} is a secret, and the tracker stores the experiment. Give it in api_key or env, as "
            '{ env = "NAME" } or { file = "path" }, which the runner reads.'
        )
    pinned = definition.pinned(lambda repository, revision: _resolve(tracker, project, repository, revision))
    return queue(session, lock_project(session, project), testbed or testbeds[0], pinned, schedule=schedule)


def queue(
    session: Session,
    project: Project,
    testbed: str,
    definition: Definition,
    *,
    schedule: str | None = None,
    investigation_id: int | None = None,
    commit_id: int | None = None,
) -> Experiment:
    arms = enumerate(definition.arms)
    experiment = Experiment(
        project=project,
        testbed=testbed,
        purpose=QUESTION,
        cases=list(definition.cases),
        definition=definition.model_dump(mode="json", exclude_unset=True),
        title=definition.title,
        schedule=schedule,
        investigation_id=investigation_id,
        arms=[Arm(index=index, commit_id=commit_id, engine={"name": arm.name}) for index, arm in arms],
    )
    session.add(experiment)
    session.flush()
    plan_next(session, experiment)
    return experiment


def cancel(session: Session, id: int) -> None:
    """What it has measured stays."""
    job = _last_job(session, id)
    if job.state not in (*UNFINISHED, "cancelled"):
        raise InputError(f"Experiment {id} has already ended.")
    cancel_job(session, job.id)


def resume(session: Session, id: int) -> None:
    """From where it was cancelled, or given up."""
    job = _last_job(session, id)
    if job.state == "done":
        raise InputError(f"Experiment {id} is finished. To measure it again, send its file again.")
    if job.state not in UNFINISHED:
        job.experiment.verdict = job.experiment.conclusion = None
        plan_next(session, job.experiment, job.runner_id)


def _last_job(session: Session, id: int) -> Job:
    lock_project(session, find_experiment(session, id).project.name)
    query = select(Job).filter_by(experiment_id=id).order_by(Job.id.desc()).limit(1)
    return session.scalars(query.execution_options(populate_existing=True)).one()


def _resolve(tracker: Tracker, project: str, repository: str | None, revision: str) -> tuple[str, str]:
    """Runners fetch from the tracker, which mirrors only what its configuration names."""
    projects = tracker.config.projects
    owners = [name for name, each in projects.items() if each.repository and each.repository == repository]
    if repository and not owners:
        raise InputError("The tracker has only its projects' repositories. Add a project for this one.")
    name = project if project in owners or not owners else owners[0]
    mirror = Mirror(tracker.mirror_path(name))
    if (sha := mirror.resolve(revision)) is None:
        raise InputError(f'The tracker has fetched no commit, branch or tag "{revision}" of {name}.')
    mirror.pin([sha])
    return f"git/{name}", sha


def _written_secrets(definition: Definition) -> Iterator[str]:
    for arm in definition.arms:
        named = {"api_key": arm.engine.api_key, **arm.engine.env}
        yield from (
            name for name, value in named.items() if isinstance(value, str) and SECRET_NAME.search(name)
        )
    yield from (
        name for case in definition.cases.values() for name in case.headers if SECRET_NAME.search(name)
    )
