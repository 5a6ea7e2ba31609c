"""Sampling the GPUs and the engine's processes while a case runs, and the metrics that come of it."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import fmean

import psutil

from core.protocol.results import RunResult, with_units
from runners.probes.gpu import Gpu, GpuReading
from runners.processes.supervisor import Child

INTERVAL_S = 0.5

TIMELINE_POINTS = 240
FEWEST_FOR_PEAK = 3
SHORTEST_RATE_S = 0.2
"""CPU time moves in ticks of 10 ms."""
SHORTEST_ENERGY_S = 1.0
"""A GPU's energy counter moves about ten times a second."""

Column = list[float | None]


@dataclass(frozen=True)
class ProcessUsage:
    rss_bytes: int
    """Summed over processes, so pages that they share count once for each."""
    cpu_s: float


@dataclass(frozen=True)
class Sample:
    time_s: float
    """By `time.monotonic`."""
    gpus: tuple[GpuReading, ...]
    engine: ProcessUsage | None
    others_cpu_s: float
    """Of every process but the runner, so the engine's is in it."""


class Sampler:
    def __init__(self, gpus: Sequence[Gpu], cores: Sequence[int]) -> None:
        self.samples: list[Sample] = []
        self._gpus = gpus
        self._cores = cores
        self._tree: TreeUsage | None = None
        self._missed = Sample(0, (GpuReading(),) * len(gpus), None, 0)
        """What the clock and the counters gained during the turns of other arms."""
        self._present = threading.Lock()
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
        self.samples.append(replace(_less(self._read(), self._missed), engine=engine))

    @contextmanager
    def away(self) -> Iterator[None]:
        """While another arm has its turn. The samples go on afterwards as if no time had passed."""
        with self._present:
            before = _less(self._read(), self._missed)
            try:
                yield
            finally:
                self._missed = _less(self._read(), before)

    def _read(self) -> Sample:
        moment, others = time.monotonic(), others_cpu_s(self._cores)
        return Sample(moment, tuple(gpu.read() for gpu in self._gpus), None, others)

    def _keep_sampling(self) -> None:
        while not self._done.wait(INTERVAL_S):
            if self._present.acquire(blocking=False):
                try:
                    self.sample()
                finally:
                    self._present.release()


def _less(sample: Sample, other: Sample) -> Sample:
    """Of the readings that add up: time, CPU time, and each GPU's memory and energy."""

    def minus(one: float | None, another: float | None) -> float | None:
        return None if one is None else one - (another or 0)

    gpus = tuple(
        replace(a, memory_bytes=minus(a.memory_bytes, b.memory_bytes), energy_j=minus(a.energy_j, b.energy_j))
        for a, b in zip(sample.gpus, other.gpus, strict=True)
    )
    return Sample(sample.time_s - other.time_s, gpus, None, sample.others_cpu_s - other.others_cpu_s)


class TreeUsage:
    """Follows a child's tree. After the first look it examines only new processes, which is cheap."""

    def __init__(self, child: Child) -> None:
        self._session = child.popen.pid
        self._seen = set(psutil.pids())
        self._members = {process.pid: process for process in child.members()}
        self._cpu_s: dict[int, float] = {}

    def read(self) -> ProcessUsage | None:
        """None once the tree has gone."""
        self._adopt_newcomers()
        rss_bytes = 0
        for pid, process in list(self._members.items()):
            try:
                times = process.cpu_times()
                rss_bytes += process.memory_info().rss
                self._cpu_s[pid] = times.user + times.system
            except psutil.Error:
                del self._members[pid]
        return ProcessUsage(rss_bytes, sum(self._cpu_s.values())) if rss_bytes else None

    def _adopt_newcomers(self) -> None:
        now = set(psutil.pids())
        for pid in sorted(now - self._seen):
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if os.getsid(pid) == self._session or process.ppid() in self._members:
                    self._members[pid] = process
        self._seen = now


def others_cpu_s(cores: Sequence[int]) -> float:
    """A counter of the time that `cores` were busy, or taken by the hypervisor, less this process's own."""
    per_core = psutil.cpu_times(percpu=True)
    busy = ("user", "nice", "system", "steal")
    chosen = [per_core[core] for core in cores if core < len(per_core)]
    busy_s: float = sum(getattr(times, kind, 0.0) for times in chosen for kind in busy)
    return busy_s - time.process_time()


def busy_limit(cores: int) -> float:
    """How many cores' worth of other work makes a machine too busy to measure on."""
    return max(0.5, cores * 0.1)


def with_probes(
    run: RunResult, samples: Sequence[Sample], idle_gpu_bytes: float, cores: int | None
) -> RunResult:
    """`samples` span the measured load. `idle_gpu_bytes` were in use before the engine started.

    Without `cores`, the use of the CPU by other processes is not judged.
    """
    if len(samples) < 2:
        return run
    columns = _columns(samples, idle_gpu_bytes)
    known = {name: [value for value in column if value is not None] for name, column in columns.items()}
    numbers = {
        "rss_peak": max(known["rss"], default=None),
        "cpu_cores": _rate(samples, _engine_cpu_s),
        "gpu_memory_peak": max(known["gpu_memory"], default=None),
        "gpu_utilisation": fmean(known["gpu_utilisation"]) if known["gpu_utilisation"] else None,
        "energy": (energy_j := _energy_j(samples)),
        "tokens_per_joule": run.counts.get("output_tokens", 0) / energy_j if energy_j else None,
    }
    # A zero here means that the engine left the GPU alone, or that nothing was counted.
    metrics = with_units({name: number for name, number in numbers.items() if number})
    step = math.ceil(len(samples) / TIMELINE_POINTS)
    return run.model_copy(
        update={
            "metrics": metrics | run.metrics,
            "timeline": {name: _rounded(column[::step]) for name, column in columns.items() if known[name]},
            "warnings": [*run.warnings, *_warnings(samples, cores)],
        }
    )


def of_one_pass(run: RunResult, slices: int, passes: int, users: int) -> RunResult:
    """A GPU averages its power and use over up to a second, which would mix up the arms of shorter slices.

    Between the slices of several users lie unmeasured requests, whose energy cannot be told from the rest.
    """
    metrics, times_s = dict(run.metrics), run.timeline.get("time_s") or [0]
    if slices > 1 and (times_s[-1] or 0) < slices * SHORTEST_ENERGY_S:
        for name in ("energy", "tokens_per_joule", "gpu_utilisation"):
            metrics.pop(name, None)
    elif users > 1 and slices > passes:
        metrics = {name: each for name, each in metrics.items() if name not in ("energy", "tokens_per_joule")}
    elif "energy" in metrics:
        metrics |= with_units({"energy": metrics["energy"].value / passes})
    return run.model_copy(update={"metrics": metrics})


def with_peaks(run: RunResult, samples: Sequence[Sample], idle_gpu_bytes: float) -> RunResult:
    """For a program that also loads and warms up while it is sampled, so that its means say little."""
    if sum(bool(sample.engine or sample.gpus) for sample in samples) < FEWEST_FOR_PEAK:
        return run
    probed = with_probes(run, samples, idle_gpu_bytes, cores=None)
    peaks = {name: value for name, value in probed.metrics.items() if name.endswith("_peak")}
    return probed.model_copy(update={"metrics": peaks | run.metrics})


def _columns(samples: Sequence[Sample], idle_gpu_bytes: float) -> dict[str, Column]:
    def across(field: str, combine: Callable[[list[float]], float]) -> Column:
        return [_across_gpus(sample, field, combine) for sample in samples]

    return {
        "time_s": [sample.time_s - samples[0].time_s for sample in samples],
        "rss": [sample.engine.rss_bytes if sample.engine else None for sample in samples],
        "cpu_cores": [None, *(_rate(pair, _engine_cpu_s) for pair in pairwise(samples))],
        "gpu_memory": across("memory_bytes", lambda used: max(0, sum(used) - idle_gpu_bytes)),
        "gpu_utilisation": across("utilisation", fmean),
        "gpu_clock_hz": across("clock_hz", min),
        "gpu_temperature_c": across("temperature_c", max),
        "gpu_power_w": across("power_w", sum),
    }


def _across_gpus(sample: Sample, field: str, combine: Callable[[list[float]], float]) -> float | None:
    values = [getattr(reading, field) for reading in sample.gpus]
    return combine(values) if values and None not in values else None


def _engine_cpu_s(sample: Sample) -> float | None:
    return sample.engine.cpu_s if sample.engine else None


def _rate(samples: Sequence[Sample], counter: Callable[[Sample], float | None]) -> float | None:
    points = [(sample.time_s, count) for sample in samples if (count := counter(sample)) is not None]
    if not points or (span_s := points[-1][0] - points[0][0]) < SHORTEST_RATE_S:
        return None
    return (points[-1][1] - points[0][1]) / span_s


def _energy_j(samples: Sequence[Sample]) -> float | None:
    """From the counter where there is one, else from the power drawn at each sample."""
    if samples[-1].time_s - samples[0].time_s < SHORTEST_ENERGY_S:
        return None
    first, last = (_across_gpus(sample, "energy_j", sum) for sample in (samples[0], samples[-1]))
    if first is not None and last is not None and last > first:
        return last - first
    power = [(sample.time_s, _across_gpus(sample, "power_w", sum)) for sample in samples]
    known = [(moment, watts) for moment, watts in power if watts is not None]
    if len(known) < len(power):
        return None
    return sum((end - start) * (before + after) / 2 for (start, before), (end, after) in pairwise(known))


def _warnings(samples: Sequence[Sample], cores: int | None) -> list[str]:
    warnings = []
    if reasons := sorted({reason for sample in samples for gpu in sample.gpus for reason in gpu.throttling}):
        warnings.append(
            f"A GPU was throttled during the run ({', '.join(reasons)}). Check its cooling and power."
        )
    others = _rate(
        samples, lambda sample: sample.others_cpu_s - sample.engine.cpu_s if sample.engine else None
    )
    if cores and others is not None and others > busy_limit(cores):
        warnings.append(f"Other processes used {others:.1f} of the runner's {cores} cores during the run.")
    return warnings


def _rounded(column: Column) -> Column:
    return [None if value is None else round(value, 3) for value in column]
