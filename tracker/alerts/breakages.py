"""The first commit of a broken stretch is blamed only after it fails again while its parent still works."""

from sqlalchemy import select

from db.models import Investigation, Job, Launch, Regression, Tracking
from tracker.alerts.evidence import UNFINISHED, jobs_of, launches_of
from tracker.alerts.line import StoredLine

FLAKY = "It worked when it was tried again."
MOST_RETRIES = 2
OF_THE_ENGINE = (Regression.kind == "breakage") & Regression.combination.is_(None)


def suspect_breakage(line: StoredLine) -> None:
    """Only a stretch that reaches the newest result: one that was mended is a gap, not news."""
    measured = line.positions_in("measured")
    if not measured:
        return
    since = [p for p in line.positions_in("measured", "failed", "queued", "running") if p >= measured[-1]]
    if len(since) < 2 or line.trackings[since[1]][1] != "failed":
        return
    commit_id = line.commit_ids[since[1]]
    raised = line.regressions(OF_THE_ENGINE, Regression.head_id == commit_id)
    is_news = len(raised) < MOST_RETRIES and all(regression.reason == FLAKY for regression in raised)
    if is_news and (launch := failed_launch(line, commit_id)):
        rebuild(line, since[0], since[1], launch)


def failed_launch(line: StoredLine, commit_id: int) -> Launch | None:
    """None where the fault lay with the runner or the checkout."""
    tracked = select(Launch).join(Job).join(Tracking).filter_by(commit_id=commit_id, testbed=line.testbed)
    return line.session.scalar(tracked.where(Launch.failure_kind != "checkout").order_by(Launch.id).limit(1))


def rebuild(line: StoredLine, good: int, bad: int, launch: Launch) -> None:
    place = {
        "branch": line.branch,
        "testbed": line.testbed,
        "base_id": line.commit_ids[good],
        "head_id": line.commit_ids[bad],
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
    if commit_id in line.positions:
        line.trackings[line.positions[commit_id]] = (commit_id, "queued", True)
