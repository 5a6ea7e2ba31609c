"""Where a runner's own speed shifted, as the reference commit shows."""

from datetime import UTC, datetime
from weakref import WeakKeyDictionary

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from core.alerts.reference import MachineShift
from core.metrics import describe
from db.models import Experiment, Job, Runner
from reports.wording import change
from tracker.alerts.reference import machine_shifts_on
from tracker.views.annotations.model import Annotation, Tracked
from tracker.views.projects import LineKey

_found: WeakKeyDictionary[object, dict[tuple[int, str], tuple[int, list[MachineShift]]]] = WeakKeyDictionary()


def shifted_machines(session: Session, line: LineKey, launches: Tracked) -> list[Annotation]:
    """A shift has a time, not a commit. It spans the commits that its runner measured meanwhile."""
    annotations = []
    times = launches.rows["time_s"]
    for shift in shifts_on(session, line):
        runner = session.get(Runner, int(shift.runner)) if shift.runner.isdigit() else None
        since = (launches.rows["runner_id"] == (runner and runner.id)) & (times > shift.after_s)
        places = (
            launches.places[since & (times <= shift.by_s)].tolist() or launches.places[since][:1].tolist()
        )
        if runner and places:
            start, end = (datetime.fromtimestamp(time_s, UTC) for time_s in (shift.after_s, shift.by_s))
            text = (
                f"{runner.name} became {change(shift.ratio, describe('e2e_mean'))} on the reference commit, "
                f"between {start:%Y-%m-%d %H:%M} and {end:%Y-%m-%d %H:%M} UTC. No commit is to blame."
            )
            annotations.append(Annotation("machine", max(places), text, after=min(places) - 1))
    return annotations


def shifts_on(session: Session, line: LineKey) -> list[MachineShift]:
    """Finding them reads thousands of runs, so they are kept until the reference is measured again."""
    done = select(func.count()).select_from(Job).join(Experiment).where(Job.state == "done")
    results = session.scalars(
        done.filter_by(project_id=line.project_id, testbed=line.testbed, purpose="reference")
    ).one()
    known, key = _found.setdefault(session.get_bind(), {}), (line.project_id, line.testbed)
    if key not in known or known[key][0] != results:
        known[key] = results, machine_shifts_on(session, *key)
    return known[key][1]
