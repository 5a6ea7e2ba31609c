"""One branch on one testbed, as it is stored: what judging reads and writes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from core import config
from core.alerts import line
from core.alerts.model import Policy
from core.jobs import ENGINE_CASE, case_of
from core.statistics.scale import Key
from db.models import (
    Branch,
    Investigation,
    Job,
    Launch,
    Point,
    Position,
    Regression,
    Run,
    Series,
    Tracking,
)
from tracker.context import Tracker
from tracker.queue.experiments import Priority, enqueue


@dataclass
class StoredLine:
    """Lives for one transaction, under the project's lock."""

    tracker: Tracker
    session: Session
    branch: Branch
    testbed: str

    @property
    def settings(self) -> config.Project:
        return self.tracker.config.projects[self.branch.project.name]

    @property
    def policy(self) -> Policy:
        return self.settings.policy()

    @cached_property
    def trackings(self) -> dict[int, tuple[int, str, bool]]:
        """By position, oldest first: the commit's id, its state, and whether it has been scanned."""
        query = (
            select(Position.position, Position.commit_id, Tracking.state, Tracking.scanned)
            .join(Tracking, Tracking.commit_id == Position.commit_id)
            .where(Position.branch_id == self.branch.id, Tracking.testbed == self.testbed)
            .order_by(Position.position)
        )
        return {
            position: (id, state, scanned) for position, id, state, scanned in self.session.execute(query)
        }

    @cached_property
    def commit_ids(self) -> dict[int, int]:
        return {position: id for position, (id, _, _) in self.trackings.items()}

    @cached_property
    def positions(self) -> dict[int, int]:
        return {id: position for position, id in self.commit_ids.items()}

    def positions_in(self, *states: str) -> list[int]:
        return [position for position, (_, state, _) in self.trackings.items() if state in states]

    def regressions(self, *where: ColumnElement[bool]) -> Sequence[Regression]:
        query = select(Regression).filter_by(branch_id=self.branch.id, testbed=self.testbed)
        return self.session.scalars(query.where(*where).order_by(Regression.id)).all()

    def investigations(self, *where: ColumnElement[bool]) -> Sequence[Investigation]:
        query = select(Investigation).filter_by(branch_id=self.branch.id, testbed=self.testbed)
        return self.session.scalars(query.where(*where).order_by(Investigation.id)).all()

    def measure(
        self,
        investigation: Investigation,
        purpose: str,
        positions: Sequence[int],
        cases: Sequence[str],
        rounds: range,
    ) -> None:
        enqueue(
            self.session,
            self.tracker.config,
            self.branch.project,
            self.testbed,
            purpose,
            [self.commit_ids[position] for position in positions],
            Priority.INVESTIGATION,
            rounds=rounds,
            cases={name for case in cases if (name := self.configured_case(case))},
            investigation_id=investigation.id,
        )

    def configured_case(self, run_case: str) -> str | None:
        return case_of(run_case, self.settings.cases_on(self.testbed))

    def history(self, positions: Sequence[int]) -> line.Line:
        """The gating series of the present cases. A commit's launches count as one point: their median."""
        of_line = select(Series).filter_by(project_id=self.branch.project_id, testbed=self.testbed)
        keys = {
            series.id: (series.case, series.metric)
            for series in self.session.scalars(of_line.where(Series.metric.in_(self.policy.gating)))
            if series.case == ENGINE_CASE or self.configured_case(series.case)
        }
        ids = [self.commit_ids[position] for position in positions]
        values: dict[int, dict[Key, list[float]]] = defaultdict(lambda: defaultdict(list))
        stored = select(Point.commit_id, Point.series_id, Point.value)
        for commit_id, series_id, value in self.session.execute(
            stored.where(Point.series_id.in_(keys), Point.commit_id.in_(ids))
        ):
            values[commit_id][keys[series_id]].append(value)
        runs = (
            select(Tracking.commit_id, Job.runner_id, Launch.started_at, Run.case, Run.conditions_id)
            .select_from(Tracking)
            .join(Job)
            .join(Launch)
            .join(Run)
            .where(Tracking.commit_id.in_(values), Tracking.testbed == self.testbed, Run.valid)
        )
        points: dict[int, line.Point] = {}
        conditions: dict[int, dict[str, str]] = defaultdict(dict)
        for id, runner, started_at, case, conditions_id in self.session.execute(runs):
            conditions[id][case] = str(conditions_id)
            if id not in points:
                medians = {key: median(launches) for key, launches in values[id].items()}
                points[id] = line.Point(
                    self.positions[id], str(runner), started_at.timestamp(), medians, conditions[id]
                )
        return line.Line.of(points.values())
