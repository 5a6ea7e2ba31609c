"""What a comparison's job tells its runner beside the arms: the cases left, and what they must decide."""

from math import log1p

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from core.config.projects import Config
from core.experiments.planner import next_job
from core.protocol.jobs import Aim, JobSpec, case_of
from core.regressions.bisection import PAIRED_NOISE
from db.models import Investigation, Job, PullRequest
from db.states import Purpose
from tracker.lifecycle.experiments import launches_so_far
from tracker.lifecycle.jobs import between_revisions
from tracker.lifecycle.regressions import known


def planned(session: Session, config: Config, job: Job, work: JobSpec) -> JobSpec:
    experiment = job.experiment
    if experiment.purpose == Purpose.INVESTIGATE:
        return work.model_copy(update={"aims": _suspected(session, config, job, work)})
    if experiment.purpose == Purpose.REQUEST:
        # Only a pull request is planned round by round. Any other request has all its rounds in one job.
        by_rounds = session.scalar(select(exists().where(PullRequest.experiment_id == experiment.id)))
        launches = launches_so_far(session, experiment) if by_rounds else []
        if plan := next_job(between_revisions(config, experiment, work.cases), launches, work.project):
            return work.model_copy(update={name: getattr(plan, name) for name in ("cases", "checks", "aims")})
    if (
        experiment.purpose == Purpose.QUESTION
        and (experiment.definition or {}).get("question") == "revisions"
    ):
        return _with_secrets(config, job, work)
    return work


def _suspected(session: Session, config: Config, job: Job, work: JobSpec) -> dict[str, Aim]:
    investigation = session.get(Investigation, job.experiment.investigation_id or 0)
    clues = known(investigation).suspicion.clues if investigation and investigation.suspicion else ()
    matters = log1p(config.settings_of(work.project).smallest_change)
    return {
        name: Aim(change=max(matters, abs(clue.size)), within=PAIRED_NOISE * clue.noise)
        for clue in clues
        if (name := case_of(clue.case, work.cases))
    }


def _with_secrets(config: Config, job: Job, work: JobSpec) -> JobSpec:
    """A comparison of unpushed work is stored without the settings that may hold one."""
    settings = config.settings_of(work.project)
    engine = config.engine_on(settings, job.experiment.testbed)
    secrets = {"env": engine.env, "api_key": engine.api_key, "workers": engine.workers}
    arms = [arm.model_copy(update={"engine": arm.engine.model_copy(update=secrets)}) for arm in work.arms]
    cases = {name: settings.cases.get(name, case) for name, case in work.cases.items()}
    return work.model_copy(update={"arms": arms, "cases": cases})
