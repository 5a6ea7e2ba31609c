"""The commits that wait to be measured, and which of them goes next."""

from dataclasses import dataclass

from sqlalchemy import and_, case, delete, exists, func, literal, null, or_, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session, aliased

from core import config
from core.alerts.tracking import next_to_track
from core.config import RELEASES
from db.models import Branch, Commit, Job, Position, Project, Tracking
from tracker.queue.experiments import Priority

IGNORED = "It touches only ignored paths."


def reconcile_backlog(session: Session, project: Project, settings: config.Project) -> None:
    """Every commit on a branch stands somewhere on every testbed, and no other commit waits."""
    before = aliased(Position)
    has_earlier = exists().where(before.branch_id == Branch.id, before.position == Position.position - 1)
    # The oldest commit gives the first level, and a release is more than its last commit.
    skip = func.bool_and(and_(Commit.ignored, has_earlier, Branch.name != RELEASES))
    testbeds = [testbed for testbed in settings.testbeds if settings.cases_on(testbed)]
    for testbed in testbeds:
        state, cause = case((skip, "skipped"), else_="queued"), case((skip, IGNORED), else_=null())
        placed = (
            select(Commit.id, literal(testbed), state, cause)
            .select_from(Commit)
            .join(Position)
            .join(Branch)
            .where(Branch.project_id == project.id)
            .group_by(Commit.id)
        )
        new = insert(Tracking).from_select(["commit_id", "testbed", "state", "cause"], placed)
        session.execute(
            new.on_conflict_do_update(
                index_elements=["commit_id", "testbed"],
                set_={"state": "queued", "cause": None},
                where=and_(Tracking.cause == IGNORED, new.excluded.state == "queued"),
            )
        )
    unwanted = delete(Tracking).where(
        Tracking.state == "queued",
        Tracking.commit_id.in_(select(Commit.id).filter_by(project_id=project.id)),
        or_(Tracking.testbed.not_in(testbeds), ~exists().where(Position.commit_id == Tracking.commit_id)),
    )
    waiting = [id for id in session.scalars(unwanted.returning(Tracking.job_id)) if id]
    session.execute(update(Job).where(Job.id.in_(waiting)).values(state="cancelled", lease=None))


@dataclass(frozen=True, order=True)
class Candidate:
    priority: Priority
    commit_id: int


def projects_with_backlog(session: Session, testbed: str) -> list[str]:
    waiting = select(Commit.project_id).join(Tracking).filter_by(testbed=testbed, state="queued", job_id=None)
    return list(session.scalars(select(Project.name).where(Project.id.in_(waiting))))


def next_commit(session: Session, project: str, testbed: str) -> Candidate | None:
    branches = session.scalars(select(Branch.id).join(Project).where(Project.name == project)).all()
    candidates = (next_on_branch(session, branch, testbed) for branch in branches)
    return min(filter(None, candidates), default=None)


def next_on_branch(session: Session, branch_id: int, testbed: str) -> Candidate | None:
    free = and_(Tracking.state == "queued", Tracking.job_id.is_(None))
    line = (
        select(Position.commit_id, Tracking.state, free.label("free"))
        .join(Tracking, Tracking.commit_id == Position.commit_id)
        .where(Position.branch_id == branch_id, Tracking.testbed == testbed, Tracking.state != "skipped")
    )
    oldest_free = session.scalar(line.with_only_columns(func.min(Position.position)).where(free))
    if oldest_free is None:
        return None
    anchor = line.with_only_columns(func.max(Position.position)).where(Position.position < oldest_free)
    since = session.scalar(anchor) or 0
    rows = session.execute(line.where(Position.position >= since).order_by(Position.position)).all()
    waiting = [row.free for row in rows]
    if waiting[-1]:
        return Candidate(Priority.TIP, rows[-1].commit_id)
    if (index := start_of_breakage([row.state for row in rows], waiting)) is not None:
        return Candidate(Priority.INVESTIGATION, rows[index].commit_id)
    index = next_to_track([index for index, free in enumerate(waiting) if free], tip=len(rows) - 1)
    return None if index is None else Candidate(Priority.GAP, rows[index].commit_id)


def start_of_breakage(states: list[str], waiting: list[bool]) -> int | None:
    """Where to look for the first broken commit, while the branch is broken and once worked."""
    if states[-1] != "failed" or "measured" not in states:
        return None
    good = len(states) - 1 - states[::-1].index("measured")
    bad = states.index("failed", good)
    return (good + bad) // 2 if bad - good > 1 and all(waiting[good + 1 : bad]) else None
