"""From probe samples to a run's metrics, timeline and warnings."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from statistics import fmean

from core.results import Run, with_units
from runners.probes.sampler import Sample

TIMELINE_POINTS = 240
FEWEST_FOR_PEAK = 3
SHORTEST_RATE_S = 0.2
"""CPU time moves in ticks of 10 ms."""
SHORTEST_ENERGY_S = 1.0
"""A GPU's energy counter moves about ten times a second."""

Column = list[float | None]


def busy_limit(cores: int) -> float:
    """How many cores' worth of other work makes a machine too busy to measure on."""
    return max(0.5, cores * 0.1)


def with_probes(run: Run, samples: Sequence[Sample], idle_gpu_bytes: float, cores: int | None) -> Run:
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


def with_peaks(run: Run, samples: Sequence[Sample], idle_gpu_bytes: float) -> Run:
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
