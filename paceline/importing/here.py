"""Imports into this machine's database, whether or not a tracker is running on it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from core.config import Config
from core.receipts import Judgement, Receipt
from paceline.home import home
from tracker.context import Tracker
from tracker.imports.batch import Batch
from tracker.imports.store import import_batch
from tracker.views.projects import project_names
from tracker.views.reading import reading, stored_tracker
from tracker.views.verdicts import judgement_of


class Here:
    def __init__(self, tracker: Tracker) -> None:
        self.tracker = tracker
        self.url = tracker.url or None

    def project_names(self) -> Sequence[str]:
        with reading(self.tracker) as session:
            return list(self.tracker.config.projects) or project_names(session)

    def store(self, project: str, batch: Batch) -> Receipt:
        return import_batch(self.tracker, project, batch)

    def judge(self, project: str, testbed: str, commit: str, base: str | None) -> Judgement:
        with reading(self.tracker) as session:
            return judgement_of(self.tracker, session, project, testbed, commit, base)


@contextmanager
def here(config: Config) -> Iterator[Here]:
    with stored_tracker(config, home()) as tracker:
        yield Here(tracker)
