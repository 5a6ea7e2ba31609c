"""The job contract: what a runner is asked to measure, what it reports, and the lease that it holds."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from statistics import geometric_mean
from typing import Annotated, Literal

from pydantic import Field

from core.config.base import Record, Slug
from core.config.cases import Case, Checks
from core.config.engines import ArmSpec
from core.config.secrets import Hidden
from core.metrics import ENGINE_CASE, Key
from core.protocol.profiles import Profiled, Profiling
from core.protocol.results import Answer, RunResult

FailureKind = Literal["checkout", "build", "start", "crash", "memory", "hang", "void"]

KERNELS_MISSING = "downloaded_kernels"
"""The condition of a build whose kernels could not be downloaded."""

LEASE_S = 60
RENEW_S = 10
LONGEST_WAIT_S = 20
"""Well within a lease, after which a runner counts as silent, and within a proxy's timeout."""
STOPPED = "stopped"
"""Why a runner is off duty when it has said goodbye."""
HANDED_BACK = "Its runner was stopped."
"""The reason of a deferral that is no refusal."""
UNSTORED = "The tracker could not store its result: "
"""Starts the reason of a deferral that a runner sends in place of a report."""
Short = Annotated[str, Field(max_length=200)]


class Turn(Record):
    """One arm's place in a round."""

    round: int
    arm: int


class Aim(Record):
    """What a case's rounds are to decide, and its noise so far. All are of the log ratio of two arms."""

    change: float
    """The size of the change to tell from none."""
    between: float = 0.0
    within: float | None = None
    """Standard deviations: between launches, and of one pass within a launch."""
    affordable_s: float = 0.0
    """How long all arms' loads of the case may take in a round, even if the engine starts at once."""


class JobSpec(Record):
    """Some rounds of an experiment, to be measured on one runner in the order of `turns`."""

    project: str
    arms: list[ArmSpec]
    cases: dict[str, Case]
    turns: list[Turn]
    checks: Checks = Checks()
    aims: dict[str, Aim] = {}
    """The cases whose load may be sent more than once in a round, where that decides them sooner."""
    profiling: Profiling | None = None
    rebuild: bool = False
    """Build afresh instead of trusting the cache, as before blaming a commit for a broken build."""
    hidden: Hidden = Hidden()
    """The secrets that the tracker's configuration names."""


class Failure(Record):
    kind: FailureKind
    cause: str
    """One line."""


class LaunchResult(Record):
    """One start of one arm. A turn takes several launches when its cases need different flags."""

    round: int
    arm: int
    cases: list[str]
    started_at: datetime
    duration_s: float
    failure: Failure | None = None
    runs: list[RunResult] = []
    """The runs that ended before any failure, and one for `ENGINE_CASE`."""
    answers: list[Answer] = []
    log: str = ""
    profiled: Profiled | None = None

    def values(self) -> dict[Key, float]:
        return {(r.case, name): m.value for r in self.runs if r.valid for name, m in r.metrics.items()}

    def median_ratios(self) -> dict[Key, float]:
        paired = ((run.case, run.pairing) for run in self.runs if run.valid and run.pairing)
        return {(case, name): ratio for case, each in paired for name, ratio in each.median_ratios.items()}


class Deferral(Record):
    """The job could not be measured now, through no fault of its commits. It goes back in the queue."""

    reason: str
    blame: Literal["runner", "arm"]
    """`runner`: this machine is unfit, so another may try at once. `arm`: it is not published yet."""
    lasting: bool = False
    """The runner lacks what this job needs, and would refuse it again. It can still do other jobs."""


class JobResult(Record):
    launches: list[LaunchResult] = []
    deferral: Deferral | None = None


def balanced_turns(arms: int, rounds: range) -> list[Turn]:
    """Forwards, then backwards (AB BA AB BA), so that a steady drift favours no arm."""
    return [
        Turn(round=number, arm=arm)
        for number in rounds
        for arm in (range(arms) if number % 2 == 0 else reversed(range(arms)))
    ]


def values_by_round(launches: Iterable[LaunchResult]) -> dict[int, dict[int, dict[Key, float]]]:
    """By round, in order, and then by arm. An arm whose launches all failed is there with no values.

    Where the arms took turns, their medians keep their geometric mean, and take their ratio from the slices.
    """
    found: dict[int, dict[int, dict[Key, float]]] = {}
    paired: dict[tuple[int, Key], dict[int, float]] = {}
    for launch in launches:
        found.setdefault(launch.round, {}).setdefault(launch.arm, {}).update(launch.values())
        for key, ratio in launch.median_ratios().items():
            paired.setdefault((launch.round, key), {})[launch.arm] = ratio
    for (number, key), ratios in paired.items():
        own = {arm: values[key] for arm, values in found[number].items() if key in values}
        if own.keys() == ratios.keys() and min(*own.values(), *ratios.values()) > 0:
            level = geometric_mean(own.values()) / geometric_mean(ratios.values())
            for arm, ratio in ratios.items():
                found[number][arm][key] = level * ratio
    return dict(sorted(found.items()))


def took_turns(launches: Iterable[LaunchResult]) -> bool:
    """Whether every load went in slices. One that is sent whole shares no drift with the other arm's."""
    runs = [run for launch in launches for run in launch.runs if run.valid and run.case != ENGINE_CASE]
    return bool(runs) and all(run.pairing and run.pairing.slices > 1 for run in runs)


def arms_lacking_kernels(launches: Sequence[LaunchResult]) -> set[int]:
    """Those whose download of kernels failed while another arm's did not, which is no commit's doing."""
    lacks = {(each.arm, KERNELS_MISSING in run.conditions) for each in launches for run in each.runs}
    return {arm for arm, lacking in lacks if lacking} if not all(lacking for _, lacking in lacks) else set()


def case_of(run_case: str, cases: Iterable[str]) -> str | None:
    """The case that gave a run. A command that reports several runs has them named `case/part`."""
    return max((name for name in cases if f"{run_case}/".startswith(f"{name}/")), key=len, default=None)


def token_file(home: Path, role: str) -> Path:
    return home / f"{role}.token"


class ApiMessage(Record, defer_build=False):
    """Built at once, since FastAPI warns of a body whose model is built at the first request."""


class Presence(ApiMessage):
    """A runner's request for work. It is also its sign of life."""

    name: Annotated[Slug, Field(max_length=200)]
    identity: Short
    testbed: Annotated[Slug, Field(max_length=200)]
    hardware: dict[str, str]
    off_duty: str | None = None
    wait_s: Annotated[float, Field(ge=0, le=LONGEST_WAIT_S)] = 0
    """How long the tracker may hold the request, to answer as soon as there is a job."""
    missed_answer: bool = False
    """Its last request got no answer, so a job that it seems to hold never reached it."""


class Lease(ApiMessage):
    job_id: int
    token: str
    title: str
    job: JobSpec
    """Each arm's `repository` is relative to the tracker's address."""


class Renewal(ApiMessage):
    token: Short
    status: str = ""
    log_tail: str = ""


class Report(ApiMessage):
    token: Short
    result: JobResult
