"""What the user sees of a running `bench`, and what Ctrl-C does to it."""

import signal
import sys
import threading
from contextlib import ExitStack
from time import monotonic
from typing import Self

from core.workload import Workload
from runners.load import Observer
from runners.load.supervision import Progress


class Watch:
    """The bar is drawn only when the load reports, since a drawing thread would delay tokens."""

    def __init__(self, workload: Workload) -> None:
        self.cancel = threading.Event()
        self.observer = Observer(started=self._start, progress=self._draw)
        self._workload = workload
        self._stack = ExitStack()
        self._started_at = 0.0
        self._bar = None
        if sys.stderr.isatty():
            from rich import console, progress

            self._bar = progress.Progress(
                progress.BarColumn(30),
                progress.TimeElapsedColumn(),
                progress.TextColumn("{task.description}"),
                console=console.Console(stderr=True),
                auto_refresh=False,
                transient=True,
            )
            self._task = self._bar.add_task("Warming up", total=1)

    def __enter__(self) -> Self:
        if self._bar is not None:
            self._stack.enter_context(self._bar)
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _start(self) -> None:
        """Until now there was nothing to keep, so Ctrl-C simply ended the command."""
        for number, usual in ((signal.SIGINT, signal.default_int_handler), (signal.SIGTERM, signal.SIG_DFL)):
            signal.signal(number, lambda *_: self.cancel.set())
            self._stack.callback(signal.signal, number, usual)
        self._started_at = monotonic()
        self._draw(Progress())

    def _draw(self, progress: Progress) -> None:
        if self._bar is None:
            return
        limit, duration = self._workload.request_limit, self._workload.duration
        seconds = max(monotonic() - self._started_at, 1e-3)
        share = max(progress.requests / limit if limit else 0, seconds / duration if duration else 0)
        words = f"{progress.requests:,}{f' of {limit:,}' if limit else ''} requests"
        words += f", {progress.output_tokens / seconds:,.0f} tokens/s" if progress.output_tokens else ""
        words += f", [red]{progress.failed:,} failed" if progress.failed else ""
        self._bar.update(self._task, completed=min(share, 0.999), description=words, refresh=True)
