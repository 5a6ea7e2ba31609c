"""Keeps the list of runners, and keeps unlike machines out of one testbed."""

from datetime import timedelta

from sqlalchemy import func, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from core.config import Config
from core.errors import InputError, did_you_mean
from core.leases import LEASE_S, Presence
from db.models import Runner

SAME_IN_A_TESTBED = ("cpu", "gpu")


def check_in(session: Session, config: Config, presence: Presence) -> Runner:
    testbeds = {testbed for project in config.projects.values() for testbed in project.testbeds}
    if presence.testbed not in testbeds:
        raise InputError(
            f'No project uses the testbed "{presence.testbed}". {did_you_mean(presence.testbed, testbeds)}'
        )
    recent = select(Runner).where(Runner.seen_at > func.now() - timedelta(seconds=LEASE_S))
    for other in session.scalars(recent.where(Runner.identity != presence.identity)):
        refuse_clash(presence, other)
    said = presence.model_dump() | {"seen_at": func.now()}
    upsert = insert(Runner).values(said).on_conflict_do_update(index_elements=["name"], set_=said)
    return session.scalars(upsert.returning(Runner).execution_options(populate_existing=True)).one()


def refuse_clash(presence: Presence, other: Runner) -> None:
    if other.off_duty == "stopped":
        return
    if other.name == presence.name:
        raise InputError(f'Another runner is already called "{other.name}". Give this one a --name.')
    for key in SAME_IN_A_TESTBED if other.testbed == presence.testbed else ():
        ours, theirs = presence.hardware.get(key, "none"), other.hardware.get(key, "none")
        if ours != theirs:
            raise InputError(
                f'The testbed "{other.testbed}" has the {key.upper()} {theirs} (on {other.name}), and this '
                f"machine has {ours}. Their numbers cannot share a series: give it a --testbed of its own."
            )
