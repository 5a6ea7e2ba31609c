"""The first commit of a broken stretch is blamed only after it fails again while its parent still works."""

from sqlalchemy import select

from db.models import Investigation, Job, Launch, Position, Regression, Tracking
from tracker.alerts.evidence import UNFINISHED, jobs_of, launches_of
from tracker.alerts.line import StoredLine

FLAKY = "It worked when it was tried again."
MOST_RETRIES = 2
OF_THE_ENGINE = (Regression.kind == "breakage") & Regression.combination.is_(None)


def suspect_breakage(line: StoredLine) -> None:
    """Only a stretch that reaches the newest result: one that was mended is a gap, not news."""
    good = line.positions(Tracking.state == "measured", most=1, newest=True)
    if not good:
        return
    # A commit that waits, or that a schedule passed over, may be the one to blame.
    could_break = (Tracking.state != "skipped") | Tracking.passed_over
    bad = line.positions(could_break, Position.position > good[0], most=1)
    if not bad or not line.positions(Tracking.state == "failed", Position.position == bad[0]):
        return
    commit_id = line.commit_at(bad[0])
    raised = line.regressions(OF_THE_ENGINE, Regression.head_id == commit_id)
    is_news = len(raised) < MOST_RETRIES and all(regression.reason == FLAKY for regression in raised)
    if is_news and (launch := failed_launch(line, commit_id)):
        rebuild(line, good[0], bad[0], launch)


def failed_launch(line: StoredLine, commit_id: int) -> Launch | None:
    """None where the fault lay with the runner or the checkout."""
    tracked = select(Launch).join(Job).join(Tracking).filter_by(commit_id=commit_id, testbed=line.testbed)
    return line.session.scalar(tracked.where(Launch.failure_kind != "checkout").order_by(Launch.id).limit(1))


def rebuild(line: StoredLine, good: int, bad: int, launch: Launch) -> None:
    place = {
        "branch": line.branch,
        "testbed": line.testbed,
        "base_id": line.commit_at(good),
        "head_id": line.commit_at(bad),
    }
    investigation = Investigation(**place)
    line.session.add(
        Regression(
            **place,
            investigation=investigation,
            kind="breakage",
            state="suspected",
            reason=launch.failure_cause,
        )
    )
    line.session.flush()
    line.measure(investigation, "rebuild", [good, bad], launch.cases, range(1))


def settle_breakages(line: StoredLine) -> None:
    for breakage in line.regressions(OF_THE_ENGINE, Regression.state == "suspected"):
        (job,) = jobs_of(line.session, breakage.investigation_id)
        if job.state in UNFINISHED:
            continue
        failures = {
            launch.arm: launch.failure_cause
            for launch in launches_of(line.session, job)
            if launch.failure_kind
        }
        if job.state != "done":
            breakage.state = "unconfirmed"
        elif 0 in failures:
            breakage.state = "dismissed"
            breakage.reason = f"Its parent now fails too, so no commit is to blame: {failures[0]}"
        elif 1 in failures:
            breakage.state, breakage.reason, breakage.culprit_id = "located", failures[1], breakage.head_id
        else:
            breakage.state, breakage.reason = "dismissed", FLAKY
            measure_again(line, breakage.head_id)


def measure_again(line: StoredLine, commit_id: int) -> None:
    tracking = line.session.get_one(Tracking, (commit_id, line.testbed))
    tracking.state, tracking.cause, tracking.job_id = "queued", None, None
