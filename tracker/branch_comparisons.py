"""Starts the comparison of unpushed work with a commit that the tracker has.

It is an experiment of two revisions whose arms name no stored commit, so it reaches no series and no
investigation. The work stays a patch in the experiment, and never enters the mirror.
"""

from sqlalchemy.orm import Session

from core.config.engines import ArmSpec
from core.config.experiments import Definition, cases_named
from core.errors import InputError, did_you_mean
from core.protocol.branches import NewBranchComparison
from db.models import Experiment
from tracker.context import NotFound, Tracker, lock_project
from tracker.history.mirror import GitMirror
from tracker.lifecycle.experiments import queue_experiment


def start_branch_comparison(
    tracker: Tracker, session: Session, project: str, testbed: str | None, asked: NewBranchComparison
) -> Experiment:
    projects = tracker.config.projects
    if project not in projects:
        raise NotFound(f'There is no project "{project}". {did_you_mean(project, projects)}')
    settings = projects[project]
    if not (settings.repository and settings.testbeds) or settings.ready_made:
        raise InputError(f"{project} builds no engine from a repository, so a branch cannot be measured.")
    testbed = testbed or settings.testbeds[0]
    if testbed not in settings.testbeds or not settings.cases_on(testbed):
        raise NotFound(f'{project} has no cases on "{testbed}". {did_you_mean(testbed, settings.testbeds)}')
    mirror = GitMirror(tracker.mirror_path(project))
    if mirror.resolve(asked.base) != asked.base:
        raise InputError(
            f"The tracker has not fetched the base, {asked.base[:7]}. Name a pushed one, like origin/main."
        )
    mirror.pin([asked.base])
    # What may hold a secret is not stored. Each round gets it from the configuration.
    engine = tracker.config.engine_on(settings, testbed)
    workers = {name: each.model_copy(update={"env": {}}) for name, each in engine.workers.items()}
    engine = engine.model_copy(update={"env": {}, "api_key": None, "workers": workers})
    cases = {
        # The names stay, as they show that the case needs a launch of its own.
        name: case.model_copy(update={"headers": {}, "env": dict.fromkeys(case.env, "")})
        for name, case in cases_named(settings.cases_on(testbed), asked.cases).items()
    }
    arms = [
        ArmSpec(engine=engine, repository=f"git/{project}", commit=asked.base, patch=patch)
        for patch in ("", asked.patch)
    ]
    definition = Definition.between(arms, cases, settings.checks, settings.policy())
    definition.title = " ".join(asked.title.split()) or f"Unpushed work against {asked.base[:7]}"
    return queue_experiment(session, lock_project(session, project), testbed, definition)
