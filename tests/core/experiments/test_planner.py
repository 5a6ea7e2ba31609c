"""What a comparison of two revisions measures in each round."""

import tomllib

from core.config.cases import Case, Checks
from core.config.engines import ArmSpec, EngineSettings
from core.config.experiments import Definition
from core.experiments.planner import next_job
from core.metrics import Policy
from core.protocol.results import Pairing
from tests.support.experiments import ENGINE, NOISE, launch


def jobs_until_the_end(behave, budget_s=None):
    arms = [ArmSpec(engine=EngineSettings(**tomllib.loads(ENGINE)))] * 2
    definition = Definition.between(arms, {"quiet": Case(), "noisy": Case()}, Checks(), Policy())
    NOISE.seed(1)
    jobs, launches = [], []
    while job := next_job(definition, launches, "p", budget_s):
        jobs.append(job)
        launches += [launch(job, turn, behave) for turn in job.turns]
    return jobs


def behave(arm, case, round):
    pairing = Pairing(way="alternating", slices=10, noise=0.02)
    return {"noise": 0.05 if case == "noisy" else 0.001, "quality": 1, "pairing": pairing}


def test_a_decided_case_and_the_checks_are_dropped_and_the_noise_is_learnt():
    jobs = jobs_until_the_end(behave)
    assert [list(job.cases) for job in jobs] == [["quiet", "noisy"]] * 4 + [["noisy"]] * 16
    assert [job.checks.questions for job in jobs[3:5]] == [None, 0]
    assert (jobs[0].aims["noisy"].within, jobs[-1].aims["noisy"].within) == (None, 0.02)
    assert 0.05 < jobs[-1].aims["noisy"].between < 0.1


def test_one_void_run_as_the_checks_end_does_not_make_the_arms_incomparable():
    def unlucky(arm, case, round):
        fields = {"conditions": {"questions": "20"} if round < 4 else {}}
        return behave(arm, case, round) | fields | {"valid": round != 4 or not next(voids, False)}

    voids = iter([True])
    assert len(jobs_until_the_end(unlucky)) == 20


def test_a_load_is_sized_for_the_noisy_part_of_a_mix():
    def in_parts(arm, case, round):
        return behave(arm, case, round) | {"case": f"{case}/part"}

    assert 0.05 < jobs_until_the_end(in_parts)[-1].aims["noisy"].between < 0.1


def test_a_small_budget_affords_no_long_loads():
    assert jobs_until_the_end(behave, budget_s=40)[0].aims["quiet"].affordable_s == 1
