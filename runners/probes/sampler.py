"""Sampling the GPUs and the engine's processes in the background while a case runs."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass

from runners.probes.gpu import Gpu, Reading
from runners.probes.usage import TreeUsage, Usage, others_cpu_s
from runners.processes.supervisor import Child

INTERVAL_S = 0.5


@dataclass(frozen=True)
class Sample:
    time_s: float
    """By `time.monotonic`."""
    gpus: tuple[Reading, ...]
    engine: Usage | None
    others_cpu_s: float
    """Of every process but the runner, so the engine's is in it."""


class Sampler:
    def __init__(self, gpus: Sequence[Gpu], cores: Sequence[int]) -> None:
        self.samples: list[Sample] = []
        self._gpus = gpus
        self._cores = cores
        self._tree: TreeUsage | None = None
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._keep_sampling, name="probes", daemon=True)

    def start(self, child: Child | None) -> None:
        """`child` is None for an engine that is out of sight, in a container or on another machine."""
        self._tree = TreeUsage(child) if child else None
        self.sample()
        self._thread.start()

    def stop(self) -> None:
        if self._thread.is_alive():
            self._done.set()
            self._thread.join()
            self.sample()

    def sample(self) -> None:
        engine = self._tree.read() if self._tree else None
        moment, others = time.monotonic(), others_cpu_s(self._cores)
        self.samples.append(Sample(moment, tuple(gpu.read() for gpu in self._gpus), engine, others))

    def _keep_sampling(self) -> None:
        while not self._done.wait(INTERVAL_S):
            self.sample()
