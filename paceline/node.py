"""Splits one machine into several runners, and keeps them running."""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from core.config.runners import HostSettings
from core.errors import InputError, PacelineError
from paceline.local_runner import ask_to_stop, local_runner
from runners.host.host import Resources, own_resources

LOOK_EVERY_S = 0.5


def split(machine: Resources, settings: HostSettings, count: int) -> list[HostSettings]:
    """Equal parts, so that the runners of a testbed measure alike. With no GPU, the cores are dealt."""
    whole = [gpu for gpu in machine.gpus if not gpu.is_slice]
    gpus = [gpu.index for gpu in whole or machine.gpus] if settings.gpus is None else settings.gpus
    if len(gpus) % count:
        fitting = ", ".join(str(each) for each in range(1, len(gpus) + 1) if len(gpus) % each == 0)
        raise InputError(
            f"--split: {count} runners cannot share {len(gpus)} GPUs equally. Choose from {fitting}."
        )
    parts = [{"gpus": own} for own in _deal(gpus, count)]
    if settings.cores or not gpus:
        cores = own_resources(machine, settings.model_copy(update={"gpus": []})).cores
        if len(cores) < count:
            raise InputError(f"--split: {count} runners need a core each, and there are {len(cores)}.")
        parts = [part | {"cores": own} for part, own in zip(parts, _deal(cores, count), strict=True)]
    runners = [settings.model_copy(update=part) for part in parts]
    for each in runners:
        own_resources(machine, each)
    return runners


def _deal(items: Sequence[int], count: int) -> list[list[int]]:
    size = len(items) // count
    return [list(items[size * place : size * (place + 1)]) for place in range(count)]


def run_node(url: str, home: Path, testbed: str, runners: Mapping[str, HostSettings], token: str) -> None:
    """Until Ctrl-C, or until every runner has ended. The others go on when one ends."""
    with ExitStack() as stack:
        running = {
            name: stack.enter_context(local_runner(url, home, testbed, settings, name=name, token=token))
            for name, settings in runners.items()
        }
        # All are told at once, or one would take the job that another has just handed back.
        for process in running.values():
            stack.callback(ask_to_stop, process)
        while running:
            time.sleep(LOOK_EVERY_S)
            for name in [name for name, process in running.items() if process.poll() is not None]:
                print(f"The runner {name} ended with status {running.pop(name).returncode}.", flush=True)
    raise PacelineError("Every runner has ended. The lines above say why.")
