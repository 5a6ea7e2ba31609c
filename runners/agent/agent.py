"""The loop of `paceline runner`."""

import logging
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread

from core.errors import PacelineError
from core.jobs import Deferral, JobResult
from core.leases import Lease, Presence, Renewal, Report
from runners.agent.client import TrackerClient, Unreachable
from runners.agent.spool import Spool
from runners.executor import execute
from runners.host.host import Host
from runners.progress import Progress

IDLE_S = 1
RENEW_S = 10
UNFIT_S = 60

log = logging.getLogger(__name__)


class Agent:
    def __init__(self, client: TrackerClient, host: Host, folder: Path, name: str, testbed: str) -> None:
        self.client = client
        self.host = host
        self.spool = Spool(folder / "spool")
        self.presence = Presence(
            name=name, identity=identity(folder), testbed=testbed, hardware=host.hardware
        )
        self.unfit: tuple[str, float] | None = None
        """Why the last job was stepped aside from, and until when no other is taken."""

    def run(self) -> None:
        """Until Ctrl-C, which hands any job back."""
        trouble = None
        try:
            while True:
                try:
                    busy, trouble = self.take_turn(), None
                except Unreachable as error:
                    if str(error) != trouble:
                        log.warning("%s. Trying again until it answers.", error)
                    busy, trouble = False, str(error)
                if not busy:
                    time.sleep(IDLE_S)
        except KeyboardInterrupt:
            with suppress(PacelineError):
                self.spool.deliver(self.client, timeout_s=5)
                self.client.lease(self.presence.model_copy(update={"off_duty": "stopped"}), timeout_s=5)

    def take_turn(self) -> bool:
        """Whether there was a job."""
        self.spool.deliver(self.client)
        lease = self.client.lease(self.presence.model_copy(update={"off_duty": self.off_duty()}))
        if lease is None:
            return False
        log.info("Job %d, %s", lease.job_id, lease.title)
        try:
            result = self.carry_out(lease)
        except KeyboardInterrupt:
            stopped = JobResult(deferral=Deferral(reason="Its runner was stopped.", blame="runner"))
            self.spool.keep(lease.job_id, Report(token=lease.token, result=stopped))
            raise
        self.spool.keep(lease.job_id, Report(token=lease.token, result=result))
        return True

    def off_duty(self) -> str | None:
        if self.unfit and time.monotonic() < self.unfit[1]:
            return self.unfit[0]
        return self.host.off_duty()

    def carry_out(self, lease: Lease) -> JobResult:
        progress = Progress()
        with self.renewing(lease, progress):
            result = execute(lease.job, self.host, progress)
        for launch in result.launches:
            if launch.failure:
                log.warning("Job %d failed: %s", lease.job_id, launch.failure.cause)
        if result.deferral and not progress.cancel.is_set():
            log.warning("Job %d goes back in the queue: %s", lease.job_id, result.deferral.reason)
            if result.deferral.blame == "runner":
                self.unfit = (result.deferral.reason, time.monotonic() + UNFIT_S)
        return result

    @contextmanager
    def renewing(self, lease: Lease, progress: Progress) -> Iterator[None]:
        """A tracker that is away does not stop the job: only one that says the job is gone does."""
        done = Event()

        def renew() -> None:
            while not done.wait(RENEW_S):
                renewal = Renewal(token=lease.token, status=progress.status, log_tail=progress.log_tail())
                with suppress(Unreachable):
                    if not self.client.renew(lease.job_id, renewal):
                        progress.cancel.set()

        Thread(target=renew, name="renewal", daemon=True).start()
        try:
            yield
        finally:
            done.set()


def identity(folder: Path) -> str:
    path = folder / "identity"
    if not path.exists() or not path.read_text():
        path.write_text(secrets.token_hex(16))
    return path.read_text()
