"""The table `[testbeds.NAME.slurm]`."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt, model_validator

from core.engines import Arguments
from core.hosts import HostSettings
from core.settings import Seconds, Settings, WebUrl

OURS = (
    *("--job-name", "-J", "--time", "-t", "--nodes", "-N", "--gres", "--gpus", "-G", "--array", "-a"),
    *("--clusters", "-M", "--oversubscribe", "-s", "--wait", "-W", "--requeue", "--wrap", "--export"),
)


def check_gpu_type(name: str) -> str:
    if not re.fullmatch(r"[\w.-]+", name):
        raise ValueError(f'"{name}" is not a GPU\'s type. Write one like "h100", and their number as gpus')
    return name


class Slurm(Settings):
    gpus: NonNegativeInt = 1
    """A runner's own."""
    gpu_type: Annotated[str, AfterValidator(check_gpu_type)] | None = None
    nodes: Annotated[PositiveInt, Field(le=1000)] = 1
    """The most to hold at once, with a Slurm job and a runner each."""
    time_limit: Annotated[Seconds, Field(ge=60, le=365 * 86400)] = 4 * 3600
    linger: Annotated[Seconds, Field(le=86400)] = 30
    """How long a runner with no work keeps its node."""
    options: Arguments = []
    """For sbatch."""
    command: Arguments = []
    """Starts `paceline` on a node. By default the tracker's own, which takes a shared file system."""
    server: WebUrl | None = None
    """The tracker's address as the nodes reach it."""
    runner: HostSettings = HostSettings()

    @model_validator(mode="before")
    @classmethod
    def point_to_options(cls, written: object) -> object:
        for key in ("partition", "account", "qos", "constraint", "reservation"):
            if isinstance(written, dict) and key in written:
                raise ValueError(
                    f'there is no setting "{key}", so give it to sbatch: options = ["--{key}={written[key]}"]'
                )
        return written

    @model_validator(mode="after")
    def check_options(self) -> Self:
        for option in self.options:
            name = option.partition("=")[0] if option.startswith("--") else option[:2]
            if name in OURS:
                raise ValueError(
                    f'options cannot hold "{name}", which Paceline decides. It has the settings '
                    "gpus, gpu_type, nodes and time_limit"
                )
        if self.runner.gpus is not None:
            raise ValueError("Slurm chooses the GPUs. Remove runner.gpus, and give their number as gpus")
        return self
