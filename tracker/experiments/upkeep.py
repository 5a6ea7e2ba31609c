"""The tick's part: starts the experiments that are due, and writes down the answers of those that ended."""

import logging
from functools import cache

from sqlalchemy import exists, func, select
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from core.errors import InputError
from core.experiments.schedules import Scheduled
from core.queue.cron import next_time
from db.models import Experiment, Job, Mirror, Project
from tracker.alerts.evidence import UNFINISHED
from tracker.context import Tracker, lock_project
from tracker.experiments.combinations import continue_search, review
from tracker.experiments.requests import start
from tracker.queue.experiments import QUESTION
from tracker.views.experiments import outcome_of

log = logging.getLogger(__name__)


def tend_experiments(tracker: Tracker) -> None:
    conclude_ended(tracker)
    for project, settings in tracker.config.projects.items():
        for name, scheduled in settings.experiments.items():
            try:
                start_if_due(tracker, project, name, scheduled)
            except InputError as error:
                warn_once(f"Cannot start the experiment {name} of {project}: {error}")


@cache
def warn_once(message: str) -> None:
    log.warning("%s", message)


def start_if_due(tracker: Tracker, project: str, name: str, scheduled: Scheduled) -> None:
    with tracker.database.transaction() as session:
        if is_due(session, project, name, scheduled):
            lock_project(session, project)
            if is_due(session, project, name, scheduled):
                start(tracker, session, project, scheduled.testbed, scheduled.file, name)


def is_due(session: Session, project: str, name: str, scheduled: Scheduled) -> bool:
    """The first run is due at once. Times that were missed, or fell during a run, make one run together."""
    own = select(Experiment, func.now()).filter_by(purpose=QUESTION, schedule=name)
    own = own.join(Project).where(Project.name == project).order_by(Experiment.id.desc())
    if (row := session.execute(own.limit(1).execution_options(populate_existing=True)).first()) is None:
        fetched = select(Mirror.fetched_at).join(Project).where(Project.name == project)
        return not any(arm.commit for arm in scheduled.file.arms) or session.scalar(fetched) is not None
    last, now = row
    due = next_time(scheduled.schedule, last.created_at)
    return last.conclusion is not None and due is not None and bool(due <= now)


def conclude_ended(tracker: Tracker) -> None:
    going_on = exists().where(Job.experiment_id == Experiment.id, Job.state.in_(UNFINISHED))
    ended = select(Experiment).filter_by(purpose=QUESTION, conclusion=None).where(~going_on)
    with tracker.database.transaction() as session:
        found = [(each.id, each.project.name) for each in session.scalars(ended.order_by(Experiment.id))]
    for id, project in found:
        try:
            with tracker.database.transaction() as session:
                lock_project(session, project)
                if experiment := session.scalar(ended.where(Experiment.id == id)):
                    conclude(session, experiment)
        except OperationalError:
            raise
        except Exception:  # A fault in one report must hold up no other experiment.
            log.exception("Concluding experiment %d failed", id)


def conclude(session: Session, experiment: Experiment) -> None:
    outcome = outcome_of(session, experiment)
    answer = outcome.report.answer
    experiment.verdict, experiment.conclusion = answer.verdict, answer.conclusion
    if experiment.investigation_id:
        continue_search(session, experiment)
    elif experiment.schedule and outcome.finished and outcome.evidence.definition.question == "features":
        review(session, experiment, outcome.evidence)
