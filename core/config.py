"""The model of `paceline.toml`."""

from email.utils import parseaddr
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ModelWrapValidatorHandler,
    NonNegativeInt,
    PositiveInt,
    SecretStr,
    model_validator,
)

from core.access import Access
from core.alerts.model import Policy
from core.cases import Case
from core.channels import Channel, check_channels
from core.checks import Checks
from core.cluster.settings import Slurm
from core.engines import Engine
from core.errors import did_you_mean
from core.experiments.schedules import Scheduled
from core.forges import GitHub, SshKey, Token, check_forge
from core.hosts import HostSettings
from core.matrix import expand_cases
from core.metrics import METRICS
from core.queue.schedules import Timetable
from core.queue.settings import Scheduling
from core.retention import Retention
from core.settings import Seconds, Settings, Share, WebUrl, Words, one_or_many

DEFAULT_TESTBED = "default"
RELEASES = "(releases)"
"""The name under which a project's releases stand beside its branches."""
IMPORTED = "(imported)"
"""The same for imported results that git cannot place."""
MEASURING_KEYS = {*Engine.model_fields, "cases", "testbeds", "experiments"} - {"ignore_paths"}


def check_name(name: str) -> str:
    if not name[:1].isalnum() or not all(c.isascii() and (c.isalnum() or c in "._-") for c in name):
        raise ValueError(f'"{name}" goes into URLs. Use letters, digits, ".", "_" and "-"')
    return name


def check_address(written: str) -> str:
    user, _, domain = parseaddr(written)[1].partition("@")
    if not (user and domain and written.isprintable()):
        raise ValueError(f'{written!r} is not an email address. Write one, like "perf@example.org"')
    return written


def check_smtp_url(url: SecretStr) -> SecretStr:
    parts = urlsplit(url.get_secret_value())
    if parts.scheme not in ("smtp", "smtp+starttls", "smtps") or not parts.hostname or parts.port == 0:
        raise ValueError("write it like smtp://host:25, smtp+starttls://user:password@host or smtps://host")
    return url


def check_metric(name: str) -> str:
    valid = [metric.name for metric in METRICS.values() if metric.better != "neither"]
    if name not in valid:
        raise ValueError(f'"{name}" is not a metric with a good direction. {did_you_mean(name, valid)}')
    return name


Name = Annotated[str, AfterValidator(check_name)]
Address = Annotated[str, AfterValidator(check_address)]
Addresses = Annotated[list[Address], BeforeValidator(one_or_many)]
MetricName = Annotated[str, AfterValidator(check_metric)]


class Server(Settings):
    url: WebUrl | None = None
    """Where people reach the dashboard, for links in email."""


class Email(Settings):
    smtp_url: Annotated[SecretStr, AfterValidator(check_smtp_url)]
    sender: Address


class Testbed(Settings):
    """Added to the engine's own settings on this testbed."""

    build_flags: list[str] = []
    flags: list[str] = []
    env: dict[str, str] = {}
    slurm: Slurm | None = None


class Project(Engine, Scheduling):
    repository: str | None = None
    branches: Words = ["main"]
    tags: Words = []
    """Patterns of the release tags to track."""
    versions: list[Annotated[str, Field(coerce_numbers_to_str=True)]] = []
    """Ready-made releases to track, for a project with no repository."""
    backfill: NonNegativeInt = 20
    poll_interval: Annotated[Seconds, Field(ge=1)] = 60
    webhook_secret: Annotated[SecretStr, Field(min_length=1)] | None = None
    web_url: WebUrl | None = None
    """The repository's page on its forge, where it cannot be told from `repository`."""
    git_token: Token | None = None
    ssh_key: SshKey | None = None
    github: GitHub | None = None
    testbeds: Annotated[list[Name], BeforeValidator(one_or_many), Field(min_length=1)] = [DEFAULT_TESTBED]
    rounds: Annotated[PositiveInt, Field(le=20)] = 1
    smallest_change: Annotated[Share, Field(gt=0, lt=1)] = 0.03
    gating_metrics: Annotated[list[MetricName], Field(min_length=1)] | None = None
    notify: Addresses = []
    notify_author: bool = False
    notify_improvements: bool = False
    checks: Checks = Checks()
    cases: Annotated[dict[str, Case], BeforeValidator(expand_cases), Field(min_length=1)] = {}
    experiments: dict[Name, Scheduled] = {}

    @model_validator(mode="wrap")
    @classmethod
    def measure_or_only_import(cls, written: object, read: ModelWrapValidatorHandler[Self]) -> Self:
        """A project that names no engine and no case only takes imported results. It has no testbed."""
        if isinstance(written, dict) and not MEASURING_KEYS & written.keys():
            project = read(written | {"engine": "command", "model": "none"})
            return project.model_copy(update={"testbeds": []})
        project = read(written)
        if isinstance(written, dict) and not project.cases:
            raise ValueError('it needs the setting "cases", which says what to measure')
        return project

    @model_validator(mode="after")
    def check_references(self) -> Self:
        self.check_schedules(self.cases, has_tags=bool(self.tags), has_versions=bool(self.versions))
        check_forge(self.repository, self.web_url, self.git_token, self.ssh_key, self.github)
        if self.repository and self.versions:
            raise ValueError('with a repository, track releases with "tags", not "versions"')
        named = {f'case "{name}"': case.testbeds or [] for name, case in self.cases.items()}
        named |= {f'experiment "{name}"': [e.testbed] for name, e in self.experiments.items() if e.testbed}
        for what, testbeds in named.items():
            for testbed in set(testbeds) - set(self.testbeds):
                raise ValueError(
                    f'{what} names the testbed "{testbed}", which is not among the project\'s '
                    f"testbeds. {did_you_mean(testbed, self.testbeds)}"
                )
        return self

    def policy(self) -> Policy:
        return Policy(self.smallest_change, frozenset(self.gating_metrics or Policy().gating))

    def cases_on(self, testbed: str) -> dict[str, Case]:
        return {name: case for name, case in self.cases.items() if testbed in (case.testbeds or [testbed])}

    def timetable_on(self, testbed: str) -> Timetable:
        return self.timetable(self.cases_on(testbed))


class Config(Settings):
    server: Server = Server()
    access: Access = Access()
    email: Email | None = None
    channels: dict[Name, Channel] = {}
    retention: Retention = Retention()
    runner: HostSettings = HostSettings()
    """For the runner of `serve --runner`, and for `compare`."""
    testbeds: dict[Name, Testbed] = {}
    projects: dict[Name, Project] = {}

    @model_validator(mode="after")
    def check_notifications(self) -> Self:
        check_channels(self.channels, self.projects)
        for name, project in self.projects.items():
            if (project.notify or project.notify_author) and not self.email:
                raise ValueError(f"projects.{name} sends mail. Add an [email] table with smtp_url and sender")
        return self

    def settings_of(self, project: str) -> Project:
        """A project that only an import has named has the defaults."""
        return self.projects.get(project) or Project.model_validate({})

    def slurm_on(self, testbed: str) -> Slurm | None:
        return self.testbeds.get(testbed, Testbed()).slurm

    def engine_on(self, project: Project, testbed: str) -> Engine:
        extra = self.testbeds.get(testbed, Testbed())
        own = {name: getattr(project, name) for name in project.model_fields_set & set(Engine.model_fields)}
        added = {
            "build_flags": [*project.build_flags, *extra.build_flags],
            "flags": [*project.flags, *extra.flags],
            "env": project.env | extra.env,
        }
        return Engine(**own | added)
