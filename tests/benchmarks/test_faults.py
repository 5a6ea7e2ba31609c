"""A short trial of the fault benchmark, and proof that each of its checks can fail."""

from dataclasses import replace

import pytest
from sqlalchemy import text

from benchmarks.faults.audit import Audit
from benchmarks.faults.trial import Plan, open_trial

LAST_JOB = "(SELECT max(job_id) FROM trackings)"
COLUMNS = "job_id, arm, round, cases, started_at, duration_s, log"


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    with open_trial(Plan(commits=36, runners=3), tmp_path_factory.mktemp("trial")) as trial:
        trial.run()
        yield trial


def failed_checks(audit):
    return [check for check, found in audit.findings().items() if found]


@pytest.mark.timeout(900)
def test_nothing_is_lost_while_every_part_fails(trial):
    audit = trial.audit()
    assert {check: found for check, found in audit.findings().items() if found} == {}
    assert trial.crashes() == []
    assert audit.figures()["jobs done"] > 36
    assert audit.figures()["repeated emails"] >= 1
    assert set(trial.faults) >= {
        "Postgres killed",
        "answers to reports cut off",
        "mail outages",
        "runners killed",
        "runners killed with a result in the spool",
        "trackers killed",
        *(f"webhooks {fate}" for fate in ("accepted", "dropped", "reordered", "repeated")),
    }


@pytest.mark.parametrize(
    ("damage", "check"),
    [
        ("DELETE FROM points WHERE run_id = (SELECT max(run_id) FROM points)", "results lost"),
        ("UPDATE points SET value = value * 1.0001", "results lost"),
        ("UPDATE launches SET log = 'another' WHERE arm = 1", "results lost"),
        (f"INSERT INTO launches ({COLUMNS}) SELECT {COLUMNS} FROM launches LIMIT 1", "results stored twice"),
        (
            "INSERT INTO points (series_id, commit_id, run_id, value) "
            "SELECT series_id, commit_id, -1, value FROM points LIMIT 1",
            "results stored twice",
        ),
        (f"UPDATE jobs SET state = 'leased' WHERE id = {LAST_JOB}", "jobs stuck"),
        (f"UPDATE trackings SET state = 'failed' WHERE job_id = {LAST_JOB}", "jobs stuck"),
        ("UPDATE regressions SET state = 'confirmed'", "jobs stuck"),
    ],
)
def test_a_damaged_database_fails_its_check(trial, damage, check):
    with trial.database.connect() as connection:
        connection.execute(text(damage))
        assert failed_checks(Audit(trial.witnessed(), connection)) == [check]


def test_a_spooled_result_that_was_quietly_measured_again_counts_as_lost(trial):
    seen = trial.witnessed()
    kept = seen.attempts[0]
    earlier = replace(kept, started_s=kept.started_s - 2, launches={"dropped": {}}, spooled=True)
    with trial.database.connect() as connection:
        audit = Audit(replace(seen, attempts=[earlier, *seen.attempts]), connection)
    assert failed_checks(audit) == ["results lost"]


def test_a_missing_email_and_a_new_message_id_fail_their_checks(trial):
    seen = trial.witnessed()
    renamed = [
        replace(email, message_id=f"<{number}@example.org>") for number, email in enumerate(seen.emails)
    ]
    with trial.database.connect() as connection:
        assert failed_checks(Audit(replace(seen, emails=[]), connection)) == ["alerts lost"]
        assert failed_checks(Audit(replace(seen, emails=renamed), connection)) == [
            "repeated emails with a new Message-ID"
        ]
