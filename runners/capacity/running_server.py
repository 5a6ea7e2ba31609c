"""One level of a search on a server that someone else started, with its memory if it is on this machine."""

import secrets
import shlex
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import psutil

from core.cases import Case
from core.errors import InputError, PacelineError
from core.results import Run, with_units
from runners.builds.variables import masked
from runners.load import Target, measure
from runners.probes import machine
from runners.probes.sampler import INTERVAL_S


class RunningServer:
    def __init__(self, target: Target, address: str) -> None:
        self._target, self._address = target, address
        self._process = _listening_at(address)
        self._gpus = machine.find_gpus() if self._process else []
        self._answered = False

    def conditions(self) -> dict[str, str]:
        hardware = machine.hardware(self._gpus, machine.usable_cores()) if self._process else {}
        return hardware | {"server": self._address}

    def log(self) -> str:
        """All that is known of its start: its command."""
        with suppress(psutil.Error):
            if self._process:
                return f"$ {shlex.join(masked(self._process.cmdline()))}"
        return ""

    def measure(self, name: str, workload: Case) -> Run:
        """A server that fails from the start is an error. One that fails under more load has hit a limit."""
        with self._peaks() as peaks:
            try:
                run = measure(self._target, workload, name, salt=secrets.token_hex(8))
            except PacelineError as error:
                if isinstance(error, InputError) or not self._answered:
                    raise
                return Run(case=name, valid=False, reason=str(error))
        self._answered = True
        run.metrics |= with_units({metric: size for metric, size in peaks.items() if size})
        return run

    @contextmanager
    def _peaks(self) -> Iterator[dict[str, float]]:
        peaks = {"rss_peak": 0.0, "gpu_memory_peak": 0.0}
        done = threading.Event()

        def watch() -> None:
            while self._process and not done.is_set():
                on_gpus = sum(gpu.read().memory_bytes or 0 for gpu in self._gpus)
                peaks["gpu_memory_peak"] = max(peaks["gpu_memory_peak"], on_gpus)
                with suppress(psutil.Error):
                    tree = [self._process, *self._process.children(recursive=True)]
                    peaks["rss_peak"] = max(peaks["rss_peak"], sum(each.memory_info().rss for each in tree))
                done.wait(INTERVAL_S)

        watcher = threading.Thread(target=watch, name="probes", daemon=True)
        watcher.start()
        try:
            yield peaks
        finally:
            done.set()
            watcher.join()


def _listening_at(address: str) -> psutil.Process | None:
    """None also for a tunnel or a container's proxy, whose memory is not the engine's."""
    parts = urlsplit(address)
    if parts.hostname not in ("127.0.0.1", "localhost", "::1"):
        return None
    port = parts.port or (443 if parts.scheme == "https" else 80)
    with suppress(psutil.Error):
        for each in psutil.net_connections("tcp"):
            if each.status == psutil.CONN_LISTEN and each.laddr and each.laddr.port == port and each.pid:
                process = psutil.Process(each.pid)
                forwards = process.name() in ("ssh", "sshd", "docker-proxy", "kubectl", "socat", "nginx")
                return None if forwards else process
    return None
