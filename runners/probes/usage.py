"""The memory and CPU time of an engine's processes, and the CPU time of everything else."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import psutil

from runners.processes.supervisor import Child


@dataclass(frozen=True)
class Usage:
    rss_bytes: int
    """Summed over processes, so pages that they share count once for each."""
    cpu_s: float


class TreeUsage:
    """Follows a child's tree. After the first look it examines only new processes, which is cheap."""

    def __init__(self, child: Child) -> None:
        self._session = child.popen.pid
        self._seen = set(psutil.pids())
        self._members = {process.pid: process for process in child.members()}
        self._cpu_s: dict[int, float] = {}

    def read(self) -> Usage | None:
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
        return Usage(rss_bytes, sum(self._cpu_s.values())) if rss_bytes else None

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
