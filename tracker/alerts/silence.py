"""Notices runners that have gone silent, and investigations that no runner is left to carry out."""

from datetime import timedelta

from sqlalchemy import exists, func, select, update

from db.models import Experiment, Job, Project, Runner
from reports.email.compose import silence_email
from reports.notices import silence_notice
from tracker.context import Tracker, lock_project
from tracker.links import RUNNERS
from tracker.notify.posting import audience_of, post_alert

SILENT_AFTER = timedelta(minutes=10)
NO_RUNNER_AFTER = timedelta(days=1)


def report_silent_runners(tracker: Tracker) -> None:
    """Once for each silence. Time in which the tracker itself was down does not count."""
    if tracker.uptime() < SILENT_AFTER:
        return
    silent = update(Runner).where(Runner.off_duty.is_(None), Runner.seen_at < func.now() - SILENT_AFTER)
    with tracker.database.transaction() as session:
        for runner in session.scalars(silent.values(off_duty="silent").returning(Runner)).all():
            projects = [name for name, p in tracker.config.projects.items() if runner.testbed in p.testbeds]
            facts = runner.name, runner.testbed, runner.seen_at, tracker.url + RUNNERS
            key = f"silence of runner {runner.id} at {runner.seen_at}"
            audience = audience_of(tracker.config, projects)
            post_alert(session, tracker.config, key, silence_email(*facts), silence_notice(*facts), audience)


def stop_waiting_for_runners(tracker: Tracker) -> None:
    """Judging then tells what the history shows plainly, as unconfirmed, and queues the rest again."""
    if tracker.uptime() < SILENT_AFTER:
        return
    long_ago = func.now() - NO_RUNNER_AFTER
    stranded = (
        select(Job.id, Project.name)
        .select_from(Job)
        .join(Experiment)
        .join(Project)
        .where(
            Job.state == "queued", Experiment.investigation_id.is_not(None), Experiment.created_at < long_ago
        )
        .where(~exists().where(Runner.testbed == Experiment.testbed, Runner.seen_at > long_ago))
    )
    with tracker.database.transaction() as session:
        for job_id, project in session.execute(stranded.order_by(Project.name)).all():
            lock_project(session, project).needs_judging = True
            waiting = update(Job).filter_by(id=job_id, state="queued")
            session.execute(waiting.values(state="cancelled", lease=None, status="No runner came for a day."))
