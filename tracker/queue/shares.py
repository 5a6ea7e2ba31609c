"""Each project's account of runner time, from which `core.queue.turns` says whose turn it is."""

from collections.abc import Collection

from sqlalchemy import and_, func, or_, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from core.config import Config
from core.queue.turns import Account, Claim, Priority, claims
from db.models import Experiment, Job, Project, Share


def claims_on(session: Session, config: Config, testbed: str, waiting: Collection[str]) -> list[Claim]:
    stored = select(Project.name, Share.clock_s, Share.floor_s).join(Share).filter_by(testbed=testbed)
    clocks = {name: (clock_s, floor_s) for name, clock_s, floor_s in session.execute(stored)}
    # Time in which nobody else waited is held against nobody.
    use = recent_use(session, testbed, waiting) if len(waiting) > 1 else {}
    accounts = [
        Account(name, settings.priority, settings.share, *clocks.get(name, (0, 0)), *use.get(name, (0, 0)))
        for name, settings in config.projects.items()
    ]
    return claims(accounts, waiting)


def recent_use(session: Session, testbed: str, projects: Collection[str]) -> dict[str, tuple[float, int]]:
    """Runner seconds since each project's latest lease, and the jobs that it has running."""
    is_running = Job.state == "leased"
    used = func.coalesce(Job.finished_at, func.now()) - func.greatest(Job.leased_at, Share.leased_at)
    query = (
        select(Project.name, func.date_part("epoch", func.sum(used)), func.count().filter(is_running))
        .select_from(Share)
        .join(Project)
        .join(Experiment, and_(Experiment.project_id == Share.project_id, Experiment.testbed == testbed))
        .join(Job)
        .where(Share.testbed == testbed, Project.name.in_(projects), Job.leased_at.is_not(None))
        .where(or_(is_running, and_(Job.state == "done", Job.finished_at > Share.leased_at)))
    )
    return {
        name: (used_s, running) for name, used_s, running in session.execute(query.group_by(Project.name))
    }


def jobs_since_tip(session: Session, project_id: int, testbed: str) -> int:
    return session.scalar(select(Share.jobs_since_tip).filter_by(project_id=project_id, testbed=testbed)) or 0


def charge(session: Session, job: Job, claim: Claim) -> None:
    key = {"project_id": job.experiment.project_id, "testbed": job.experiment.testbed}
    now = {"leased_at": func.now(), "clock_s": claim.clock_s, "floor_s": claim.floor_s}
    since_tip = 0 if job.priority == Priority.TIP else Share.jobs_since_tip + 1
    first = insert(Share).values(key | now | {"jobs_since_tip": 0})
    session.execute(first.on_conflict_do_update(index_elements=key, set_=now | {"jobs_since_tip": since_tip}))
