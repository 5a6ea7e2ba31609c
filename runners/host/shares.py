"""Which GPUs and cores are a runner's own, and which a launch gets."""

from collections.abc import Sequence
from dataclasses import dataclass

from core.errors import InputError
from core.hosts import HostSettings
from runners.probes.gpu import Gpu


@dataclass(frozen=True)
class Share:
    gpus: Sequence[Gpu]
    cores: Sequence[int]


def own_share(machine: Share, settings: HostSettings) -> Share:
    """Runners that name only their GPUs get cores in proportion, and so never the same ones."""
    _require("GPU", settings.gpus, [gpu.index for gpu in machine.gpus])
    _require("core", settings.cores, machine.cores)
    _require("core", settings.build_cores, machine.cores)
    places = [
        place for place, gpu in enumerate(machine.gpus) if settings.gpus is None or gpu.index in settings.gpus
    ]
    free = [core for core in machine.cores if core not in (settings.build_cores or [])] or machine.cores
    cores = free
    if places and len(places) < len(machine.gpus) <= len(free):
        each = len(free) // len(machine.gpus)
        cores = [core for place in places for core in free[place * each : (place + 1) * each]]
    return Share([machine.gpus[place] for place in places], settings.cores or cores)


def share_for(gpus: int | None, own: Share, machine: Share) -> Share:
    """A launch that needs more GPUs than the runner owns gets all the machine's cores as well."""
    if gpus is None or gpus <= len(own.gpus):
        return Share(own.gpus[:gpus], own.cores)
    return Share(machine.gpus[:gpus], machine.cores)


def _require(kind: str, wanted: Sequence[int] | None, present: Sequence[int]) -> None:
    if missing := sorted(set(wanted or []) - set(present)):
        choice = f"Choose from {', '.join(map(str, sorted(present)))}." if present else "It sees none."
        raise InputError(f"The runner cannot use {kind} {missing[0]} on this machine. {choice}")
