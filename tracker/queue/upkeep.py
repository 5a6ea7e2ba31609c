"""The tick's part: gives up old gaps, and queues what a schedule asks for."""

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from db.models import Commit, Mirror, Project, Tracking
from tracker.context import Tracker, lock_project
from tracker.queue.backlog import IN_BACKLOG
from tracker.queue.gaps import give_up_gaps, outdated_gaps
from tracker.queue.reference import drop_stranded_references
from tracker.queue.schedules import due_on, queue_due


def tend_backlog(tracker: Tracker) -> None:
    skip_old_gaps(tracker)
    follow_schedules(tracker)
    drop_stranded_references(tracker)


def skip_old_gaps(tracker: Tracker) -> None:
    waited_s = func.date_part("epoch", func.now() - func.min(Tracking.queued_at))
    backlogs = select(Project.id, Project.name, Tracking.testbed, waited_s).select_from(Tracking).join(Commit)
    with tracker.database.transaction() as session:
        found = session.execute(
            backlogs.join(Project).where(IN_BACKLOG).group_by(Project.id, Tracking.testbed)
        ).all()
    for project_id, name, testbed, longest_s in found:
        settings = tracker.config.projects.get(name)
        if settings and longest_s > settings.catch_up:
            with tracker.database.transaction() as session:
                if outdated_gaps(session, project_id, testbed, settings.catch_up):
                    lock_project(session, name).needs_judging = True
                    give_up_gaps(session, project_id, testbed, settings.catch_up)


def follow_schedules(tracker: Tracker) -> None:
    for name, settings in tracker.config.projects.items():
        for testbed in settings.testbeds:
            timetable = settings.timetable_on(testbed)
            if timetable.timed or timetable.release_cases:
                with tracker.database.transaction() as session:
                    project_id = freshly_fetched(tracker, session, name)
                    if project_id and due_on(session, project_id, testbed, timetable):
                        queue_due(session, tracker.config, lock_project(session, name), testbed)


def freshly_fetched(tracker: Tracker, session: Session, name: str) -> int | None:
    """A turn that was missed while the tracker was down must not be spent on the tip from before."""
    fetched = select(Project.id).join(Mirror).where(Mirror.fetched_at > func.now() - tracker.uptime())
    return session.scalar(fetched.where(Project.name == name))
