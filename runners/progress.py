"""How the caller of the executor follows a job and calls it off."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from core.jobs import Launch
from runners.processes.log import Log


@dataclass
class Progress:
    """The callbacks run on the executor's thread, never during a measurement. The rest suits any thread."""

    on_status: Callable[[str], None] = lambda _: None
    on_launch: Callable[[Launch], None] = lambda _: None
    on_checkpoint: Callable[[Launch], None] | None = None
    """Between two cases: the launch in hand, as if it had only those that have ended."""
    cancel: threading.Event = field(default_factory=threading.Event)
    status: str = ""
    log: Log | None = None
    """Of the build or launch in hand."""

    def say(self, status: str) -> None:
        if status != self.status:
            self.status = status
            self.on_status(status)

    def log_tail(self) -> str:
        log = self.log
        return log.tail() if log else ""
