"""Runs the reference engine, the probes and the guard on a real NVIDIA GPU. It needs torch with CUDA.

Each line of its output passes or fails, and the exit status is 1 if any fails.
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from core.cases import Case
from core.engines import Engine
from core.hosts import HostSettings
from core.jobs import Arm, Job, JobResult, balanced_turns
from runners.executor import execute
from runners.host.host import Host
from runners.probes import machine
from runners.probes.gpu import Gpu
from runners.processes.log import Log
from runners.processes.supervisor import Supervisor

INTRUDER = "import time, torch; held = torch.ones(2**29, device='cuda'); time.sleep(600)"
SLACK_BYTES = 100 * 2**20
Finding = tuple[bool, str]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="random-tiny")
    model = parser.parse_args().model
    if not (gpus := machine.find_gpus()):
        raise SystemExit("There is no GPU here. Check nvidia-smi and CUDA_VISIBLE_DEVICES.")
    print(machine.hardware(gpus[:1], [0])["gpu"], gpus[0].conditions())
    passed = True
    with tempfile.TemporaryDirectory() as home:
        for check in (probes, guard, killed_runner):
            for good, what in check(Path(home), model, gpus[0]):
                print("pass" if good else "FAIL", what)
                passed &= good
    raise SystemExit(0 if passed else 1)


def probes(home: Path, model: str, gpu: Gpu) -> Iterator[Finding]:
    idle_bytes = used_bytes(gpu)
    result = run_job(home, model, gpu.index, duration_s=5)
    problem = result.deferral or result.launches[0].failure
    yield not problem, f"the reference engine was measured {problem or ''}"
    if not problem:
        run = result.launches[0].runs[0]
        for name in (
            "output_tokens_per_s",
            "gpu_memory_peak",
            "gpu_utilisation",
            "energy",
            "tokens_per_joule",
        ):
            yield name in run.metrics, f"{name}: {run.metrics.get(name)}"
        for name in ("gpu_clock_hz", "gpu_temperature_c", "gpu_power_w"):
            yield name in run.timeline, f"{name}: {run.timeline.get(name, [])[-1:]}"
    yield within(5, lambda: used_bytes(gpu) < idle_bytes + SLACK_BYTES), "GPU memory is free after the job"


def guard(home: Path, model: str, gpu: Gpu) -> Iterator[Finding]:
    idle_bytes = used_bytes(gpu)
    with (
        Log() as log,
        Supervisor(log).start([sys.executable, "-c", INTRUDER], env=gpu.environment([gpu.index])),
    ):
        yield within(60, lambda: used_bytes(gpu) > idle_bytes + 2**31), "an intruder's memory is seen"
        deferral = run_job(home, model, gpu.index, duration_s=1).deferral
        yield deferral is not None and "GPU" in deferral.reason, f"the runner steps aside: {deferral}"
    yield within(5, lambda: used_bytes(gpu) < idle_bytes + SLACK_BYTES), "the intruder's memory is free again"


def killed_runner(home: Path, model: str, gpu: Gpu) -> Iterator[Finding]:
    idle_bytes = used_bytes(gpu)
    runner = multiprocessing.get_context("spawn").Process(target=run_job, args=(home, model, gpu.index, 600))
    runner.start()
    try:
        yield within(60, lambda: used_bytes(gpu) > idle_bytes + SLACK_BYTES), "a runner's engine holds memory"
    finally:
        runner.kill()
        runner.join()
    yield within(10, lambda: used_bytes(gpu) < idle_bytes + SLACK_BYTES), "it is free after kill -9"


def run_job(home: Path, model: str, gpu: int, duration_s: float) -> JobResult:
    serve = ["{python}", "-m", "engine_under_test.reference", "--port", "{port}", "--model", "{model}"]
    engine = Engine(
        engine="command", model=model, serve=serve, env={"PYTHONPATH": str(Path(__file__).parents[1])}
    )
    case = Case(input_tokens=64, output_tokens=64, concurrency=8, duration=duration_s)
    job = Job(
        project="gpu", arms=[Arm(engine=engine)], cases={"chat": case}, turns=balanced_turns(1, range(1))
    )
    with Host(home, "gpu", HostSettings(gpus=[gpu], guard_wait=5)) as host:
        return execute(job, host)


def used_bytes(gpu: Gpu) -> float:
    return gpu.read().memory_bytes or 0


def within(seconds: float, condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.1)
    return condition()


if __name__ == "__main__":
    main()
