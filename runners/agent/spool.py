"""A result stays on disk until the tracker has acknowledged it."""

import logging
import os
from contextlib import suppress
from pathlib import Path

from core.leases import Report
from runners.agent.client import Rejected, TrackerClient

log = logging.getLogger(__name__)


class Spool:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.folder.mkdir(parents=True, exist_ok=True)
        self.unwritten: dict[int, bytes] = {}
        """What the disk would not take. It is delivered from memory."""

    def keep(self, job_id: int, report: Report) -> None:
        content = report.model_dump_json().encode()
        unfinished = self.folder / f"{job_id}.part"
        try:
            with unfinished.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            unfinished.rename(self.folder / f"{job_id}.json")
        except OSError as error:
            log.warning("Cannot write in %s: %s", self.folder, error.strerror)
            self.unwritten[job_id] = content
            with suppress(OSError):
                unfinished.unlink()

    def deliver(self, client: TrackerClient, timeout_s: float = 300) -> None:
        on_disk = {int(path.stem): path.read_bytes() for path in self.folder.glob("[0-9]*.json")}
        for job_id, content in sorted((on_disk | self.unwritten).items()):
            path, about = self.folder / f"{job_id}.json", {"job": job_id}
            try:
                if not client.report(job_id, content, timeout_s):
                    log.info(
                        "Job %d is no longer this runner's, so its result is dropped", job_id, extra=about
                    )
            except Rejected as error:
                log.error(
                    "The tracker rejected the result of job %d, which stays in %s: %s",
                    job_id,
                    self.folder,
                    error,
                    extra=about,
                )
                if path.exists():
                    path.rename(path.with_suffix(".rejected"))
            if job_id in on_disk:
                path.unlink(missing_ok=True)
            self.unwritten.pop(job_id, None)
