"""Experiments whose launches are computed instead of measured."""

import random
import tomllib
from datetime import UTC, datetime

from core.config.cases import Case, Checks
from core.config.engines import ArmSpec, EngineSettings
from core.config.experiments import Definition
from core.experiments.comparison import compare_arms
from core.experiments.files import define
from core.experiments.measurements import Measurements
from core.experiments.planner import next_job
from core.metrics import Policy
from core.protocol.jobs import Failure, LaunchResult
from core.protocol.results import Answer, RunResult, with_units
from reports.experiments.report import ExperimentOutcome

ENGINE = 'engine = "command"\nmodel = "m"\nserve = ["server", "{port}"]\n'
TODAY = datetime(2026, 6, 1, tzinfo=UTC)
NOISE = random.Random()


def definition(text):
    return define(tomllib.loads(text), "x.toml")


def run(case, ttft=0.1, tpot=0.02, speed=100, tokens=(128, 128), noise=0.002, more=None, **fields):
    """Of ten requests. `speed` is the output throughput."""
    metrics = {"ttft_mean": ttft, "ttft_p99": ttft, "tpot_mean": tpot, "output_tokens_per_s": speed}
    metrics |= {"e2e_mean": ttft + tpot * (tokens[1] - 1), "user_tokens_per_s": 1 / tpot}
    metrics |= {"requests_per_s": speed / tokens[1]} | (more or {})
    counts = {"requests": 10, "failed": 0, "input_tokens": 10 * tokens[0], "output_tokens": 10 * tokens[1]}
    noisy = {name: value * NOISE.gauss(1, noise) for name, value in metrics.items()}
    return RunResult(**{"case": case, "metrics": with_units(noisy), "counts": counts} | fields)


def launch(job, turn, behave):
    """`behave(arm, case, round)` gives the keywords of `run`, or `fails`, and maybe `log` and `says`."""
    made = LaunchResult(**turn.model_dump(), cases=list(job.cases), started_at=TODAY, duration_s=60)
    for case in job.cases:
        does = dict(behave(job.arms[turn.arm], case, turn.round) or {})
        made.log, says = does.pop("log", "$ server 8000"), does.pop("says", ["It", " is", " four"])
        if "fails" in does:
            made.failure = Failure(kind=does["fails"][0], cause=does["fails"][1])
            break
        made.answers = [Answer(prompt="Two and two?", tokens=says)]
        if "quality" in does:
            made.runs.append(RunResult(case="(engine)", metrics=with_units({"quality": does.pop("quality")})))
        made.runs.append(run(**{"case": case} | does))
    return made


def launches(defined, behave):
    NOISE.seed(1)
    made = []
    while job := next_job(defined, made, "p"):
        made += [launch(job, turn, behave) for turn in job.turns]
        assert len(made) < 1000, "The planner never ends."
    return made


def outcome(text, behave):
    defined = definition(text)
    return ExperimentOutcome(Measurements(defined, launches(defined, behave)), finished=True)


def compared(launches, policy=Policy()):  # noqa: B008
    """Of two revisions, as `paceline compare` would judge them."""
    arms = [ArmSpec(engine=EngineSettings(**tomllib.loads(ENGINE)))] * 2
    cases = {case: Case() for each in launches for case in each.cases}
    return compare_arms(Measurements(Definition.between(arms, cases, Checks(), policy), launches))
