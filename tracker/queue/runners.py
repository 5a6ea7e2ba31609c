"""Keeps the list of runners, and keeps unlike machines out of one testbed."""

from datetime import timedelta

from sqlalchemy import ColumnElement, and_, exists, func, or_, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from core.config import Config
from core.errors import InputError, did_you_mean
from core.leases import LEASE_S, STOPPED, Presence
from db.models import Allocation, Job, Runner
from tracker.context import Tracker
from tracker.queue.demand import waiting_projects
from tracker.queue.leases import take_back

SAME_IN_A_TESTBED = ("cpu", "gpu")
IS_THERE = and_(
    Runner.seen_at > func.now() - timedelta(seconds=LEASE_S), Runner.off_duty.is_distinct_from(STOPPED)
)


def check_in(tracker: Tracker, presence: Presence, token_id: int | None) -> tuple[Runner, bool]:
    """Also whether it has a job to give back or to take. This alone waits for no project's lock."""
    with tracker.database.transaction() as session:
        runner = register(session, tracker.config, presence)
        if tracker.config.slurm_on(presence.testbed):
            own = update(Allocation).filter_by(token_id=token_id, ended_at=None, runner_id=None)
            session.execute(own.values(runner_id=runner.id))
        holds = session.scalar(select(Job.id).where(held_by(runner, token_id)).limit(1))
        return runner, bool(holds or waiting_projects(session, tracker.config, runner))


def take_back_lost(tracker: Tracker, runner: Runner, presence: Presence, token_id: int | None) -> None:
    """A runner does one job at a time, so one that asks for more has lost what it held."""
    held = and_(held_by(runner, token_id), Job.leased_at <= runner.seen_at)  # Not by a later request.
    if presence.missed_answer or presence.off_duty == STOPPED:
        take_back(tracker, held, f"The job did not reach the runner {runner.name}.", counts=False)
    else:
        take_back(tracker, held, f"The runner {runner.name} restarted during the job.")


def held_by(runner: Runner, token_id: int | None) -> ColumnElement[bool]:
    # Slurm will say why the node's last runner ended.
    of_last = exists().where(
        Allocation.token_id == Job.token_id, Allocation.token_id != token_id, Allocation.ended_at.is_(None)
    )
    return and_(Job.state == "leased", Job.runner_id == runner.id, ~of_last)


def register(session: Session, config: Config, presence: Presence) -> Runner:
    testbeds = {testbed for project in config.projects.values() for testbed in project.testbeds}
    if presence.testbed not in testbeds:
        raise InputError(
            f'No project uses the testbed "{presence.testbed}". {did_you_mean(presence.testbed, testbeds)}'
        )
    refuse_clash(session, presence)
    said = presence.model_dump(include={"identity", "testbed", "hardware", "off_duty"})
    said["seen_at"] = func.clock_timestamp()
    new = insert(Runner).values(name=presence.name, **said)
    upsert = new.on_conflict_do_update(index_elements=["name"], set_={key: new.excluded[key] for key in said})
    return session.scalars(upsert.returning(Runner).execution_options(populate_existing=True)).one()


def refuse_clash(session: Session, presence: Presence) -> None:
    ours = {key: presence.hardware.get(key, "none") for key in SAME_IN_A_TESTBED}
    unlike = or_(*(func.coalesce(Runner.hardware[key].astext, "none") != own for key, own in ours.items()))
    clash = or_(Runner.name == presence.name, and_(Runner.testbed == presence.testbed, unlike))
    other = session.scalar(
        select(Runner).where(IS_THERE, Runner.identity != presence.identity, clash).limit(1)
    )
    if other is None:
        return
    if other.name == presence.name:
        raise InputError(f'Another runner is already called "{other.name}". Give this one a --name.')
    key = next(key for key in ours if ours[key] != other.hardware.get(key, "none"))
    raise InputError(
        f'The testbed "{other.testbed}" has the {key.upper()} {other.hardware.get(key, "none")} '
        f"(on {other.name}), and this machine has {ours[key]}. "
        "Their numbers cannot share a series: give it a --testbed of its own."
    )
