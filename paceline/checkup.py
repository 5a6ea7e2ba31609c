"""The checks of `paceline check`. Each says what it found, or raises with the cause and the fix."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from sqlalchemy import inspect

from core.cluster.settings import Slurm
from core.config import Config, Project
from core.errors import PacelineError
from core.estimates import ON_A_CPU, ON_A_GPU, case_seconds
from db.database import open_database
from reports.wording import count, duration
from runners.disk import shortage
from runners.host.host import Host
from runners.launch.groups import group_cases
from runners.launch.questions import questions_for
from runners.workloads.datasets import read_entries
from tracker.cluster.submissions import try_out
from tracker.forges.github_api import check_access
from tracker.history.git import GitError
from tracker.history.remote import Remote
from tracker.history.sync import missing_branch
from tracker.notify.channels import check_reachable
from tracker.notify.smtp import connect
from tracker.views.pace import seconds_per_commit

ENTRIES_READ = 1000


@dataclass(frozen=True)
class Checked:
    name: str
    ok: bool
    detail: str


class Checkup:
    def __init__(self, config: Config, home: Path) -> None:
        self.config = config
        self.home = home
        self.measured_s: dict[str, float | None] = {}
        self.has_gpu = False

    def run(self) -> Iterator[Checked]:
        checks: dict[str, Callable[[], str]] = {"database": self.database, "mail": self.mail, "GPU": self.gpu}
        checks["runner"] = self.runner
        for name, channel in self.config.channels.items():
            checks[f"channel {name}"] = partial(check_reachable, name, channel)
        for name, testbed in self.config.testbeds.items():
            if testbed.slurm:
                checks[f"Slurm for {name}"] = partial(self.slurm, name, testbed.slurm)
        for name, project in self.config.projects.items():
            checks[f"repository of {name}"] = partial(self.repository, project)
            if project.github:
                checks[f"GitHub of {name}"] = partial(check_access, project)
            checks[f"suite of {name}"] = partial(self.suite, project)
            checks[f"runner time of {name}"] = partial(self.runner_time, name, project)
        for name, check in checks.items():
            try:
                yield Checked(name, True, check())
            except PacelineError as error:
                yield Checked(name, False, str(error))

    def database(self) -> str:
        with open_database(self.home) as database, database.transaction() as session:
            if inspect(database.engine).has_table("jobs"):
                for name, project in self.config.projects.items():
                    self.measured_s[name] = seconds_per_commit(session, name, project.testbeds[0])
            version = ".".join(map(str, database.engine.dialect.server_version_info or ()))
            where = database.embedded.folder if database.embedded else "PACELINE_DATABASE_URL"
        return f"Postgres {version} in {where}"

    def mail(self) -> str:
        if self.config.email is None:
            return "There is no [email] table, so no mail is sent."
        with connect(self.config.email) as client:
            client.ehlo_or_helo_if_needed()
        return "The server answers. No mail was sent."

    def gpu(self) -> str:
        hardware = Host(self.home, "check", self.config.runner).hardware
        self.has_gpu = "gpu" in hardware
        if self.has_gpu:
            return f"{hardware['gpus']} × {hardware['gpu']}"
        return (
            f"None here. A runner on this machine measures on {hardware['cores']} cores of {hardware['cpu']}."
        )

    def runner(self) -> str:
        with Host(self.home, f"check-{os.getpid()}", self.config.runner) as host:
            if lack := shortage(self.home):
                raise PacelineError(f"A runner on this machine would be {lack}.")
        if host.isolation.name:
            return f"Builds and engines can be isolated ({host.isolation.name})."
        return "Builds and engines have the runner's own rights. sandbox = true in [runner] isolates them."

    def slurm(self, testbed: str, settings: Slurm) -> str:
        try_out(self.config, self.home, testbed, settings)
        return "sbatch would take its jobs. None was submitted."

    def repository(self, project: Project) -> str:
        if not project.repository:
            return f"None. The project tracks {count(len(project.versions), 'version')}."
        remote = Remote.of(project)
        try:
            heads = remote.heads(self.home)
        except GitError as error:
            raise PacelineError(f"Cannot read {remote}: {error}") from None
        if problem := missing_branch(project.branches, heads):
            raise PacelineError(problem)
        return f"{remote} has {', '.join(project.branches) or 'its tags tracked'}"

    def suite(self, project: Project) -> str:
        for dataset in {case.dataset for case in project.cases.values() if case.dataset}:
            with closing(read_entries(Path(dataset), 1)) as entries:
                list(islice(entries, ENTRIES_READ))
        questions_for(project.checks)
        launches = count(len(group_cases(project.cases)), "launch", "launches")
        found = f"{count(len(project.cases), 'case')} in {launches}"
        program = next(iter(project.serve), "{")
        if not set(program) & {"{", os.sep} and not (
            project.ready_made or project.build or shutil.which(program)
        ):
            found += f'. "{program}" is not on this machine\'s PATH, and a runner will need it'
        return found

    def runner_time(self, name: str, project: Project) -> str:
        if measured_s := self.measured_s.get(name):
            return f"{duration(measured_s)} for each commit, as measured: {86400 / measured_s:,.0f} a day"
        pace = ON_A_GPU if self.has_gpu else ON_A_CPU
        cases = project.cases_on(project.testbeds[0])
        load_s = sum(case_seconds(case, pace) for case in cases.values())
        total_s = project.rounds * (load_s + len(group_cases(cases)) * pace.start_s)
        return (
            f"Roughly {duration(total_s)} for each commit, and its build. This guesses {pace.start_s:g} s to "
            f"start, {pace.prompt_tokens_per_s:,g} prompt tokens/s and {pace.step_s * 1000:g} ms a token."
        )
