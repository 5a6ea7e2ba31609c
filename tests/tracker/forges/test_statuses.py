"""Commit statuses, and how calls to GitHub fail, against a stand-in."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from core.errors import PacelineError
from tests.support.github import BOT, REPOSITORY, TOKEN
from tracker.forges.github import CommentCall, StatusCall, check_access, post_comment, post_status
from tracker.forges.sender import BETWEEN_WRITES_S
from tracker.scheduler import deliver
from tracker.views.queue import delivery_problems

STATUS = f"POST {REPOSITORY}/statuses"
NOON = {"Date": "Fri, 02 Jan 2026 12:00:00 GMT"}
NOON_S = 1767355200


def retry(rig):
    rig.sql("UPDATE outbox SET next_attempt_at = now()")
    rig.tick()


def queue_status(rig, state, project="mine"):
    status = StatusCall(sha="abc", context=project, state=state, description="text", target_url="http://x")
    with rig.database.transaction() as session:
        post_status(session, project, status)


def shown(rig):
    with rig.database.transaction() as session:
        return delivery_problems(session)


def test_a_commit_is_pending_then_measured_and_a_culprit_fails_until_it_is_accepted(rig, repo, github):
    repo.commits(10)
    rig.run_until_idle()
    culprit = repo.commit(gap_ms=13)
    rig.fetch()
    rig.tick()
    assert github.states(culprit) == []
    lease = rig.lease()
    rig.tick()
    rig.report(lease)
    rig.run_until_idle()
    assert github.states(culprit) == ["pending", "success", "failure"]
    (regression,) = rig.regressions()
    status = github.latest_status(culprit)
    assert status["description"].startswith("Regression: output throughput 2")
    assert status["target_url"] == f"http://127.0.0.1:8400/regressions/{regression['id']}"
    rig.triage(regression["id"], triage="accepted")
    rig.tick()
    rig.tick()
    assert github.states(culprit)[3:] == ["success"]
    assert len(github.statuses) == 14


def test_a_long_cause_with_an_emoji_fits_a_status(rig, repo, github):
    sha = repo.commit(crashes=True)
    rig.fetch()
    lease = rig.lease()
    result = rig.measure(lease.job)
    result.launches[0].failure.cause = "💥" + "boom " * 50
    rig.report(lease, result)
    rig.tick()
    assert github.states(sha) == ["error"]


def test_a_status_that_waited_never_follows_a_newer_one(rig, repo, github):
    sha = repo.commit()
    rig.fetch()
    lease = rig.lease()
    github.faults = [(STATUS, (500, {}, b""))]
    rig.tick()
    rig.sql("UPDATE outbox SET next_attempt_at = now() + interval '1 minute'")
    rig.report(lease)
    rig.tick()
    retry(rig)
    assert github.states(sha) == ["success"]
    assert rig.sql("SELECT count(*) FROM outbox WHERE sent_at IS NULL") == [(0,)]


def test_a_rate_limit_rests_every_call_for_as_long_as_github_asks(rig, repo, github):
    spent = NOON | {"x-ratelimit-remaining": 0, "x-ratelimit-reset": NOON_S + 1800}
    limits = [
        (403, spent, {"message": "API rate limit exceeded"}, 1800),
        (429, spent | {"Retry-After": 600}, {}, 600),
        (503, NOON | {"Retry-After": "Fri, 02 Jan 2026 12:05:00 GMT"}, {}, 300),
        (403, {"x-ratelimit-remaining": 4000}, {"message": "You have exceeded a secondary rate limit."}, 60),
    ]
    for *answer, wait_s in limits:
        github.faults, github.calls = [(STATUS, answer)], []
        shas = repo.commits(2)
        rig.run_until_idle()
        assert len(github.calls) == 1
        ((waits,),) = rig.sql("SELECT next_attempt_at - now() FROM outbox WHERE throttled")
        assert wait_s - 30 < waits.total_seconds() <= wait_s + 1
        retry(rig)
        assert [github.states(sha) for sha in shas] == [["success"], ["success"]]


def test_the_wait_doubles_while_a_limit_lasts_even_if_the_status_is_outdated_meanwhile(rig, github):
    limited = (STATUS, (403, {}, {"message": "You have exceeded a secondary rate limit."}))
    github.faults = [(STATUS, (500, {}, b""))] * 2 + [limited] * 8
    queue_status(rig, "pending")
    retry(rig)
    retry(rig)
    waits_min = []
    for turn in range(8):
        if turn == 2:
            queue_status(rig, "success")
        retry(rig)
        ((wait,),) = rig.sql("SELECT next_attempt_at - now() FROM outbox WHERE throttled")
        waits_min.append(round(wait.total_seconds() / 60))
    assert waits_min == [1, 2, 4, 8, 16, 32, 60, 60]
    retry(rig)
    assert github.states("abc", "mine") == ["success"]


def test_writes_with_one_token_are_a_second_apart_across_projects(rig, github, monkeypatch):
    monkeypatch.setattr("tracker.forges.sender.BETWEEN_WRITES_S", BETWEEN_WRITES_S)
    projects = rig.tracker.config.projects
    projects["other"] = projects["mine"]
    queue_status(rig, "success")
    queue_status(rig, "success", "other")
    with rig.database.transaction() as session:
        post_comment(session, "mine", CommentCall(number=7, text="Done."))
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda name: deliver(rig.tracker, f"github/{name}"), projects))
    deliver(rig.tracker)
    assert [after - before >= 1 for before, after in pairwise(github.write_times)] == [True, True]


def test_a_refusal_is_shown_with_its_fix_and_given_up_in_the_end(rig, repo, github, caplog):
    rig.configure(**github.settings | {"github": {"token": "github_pat_expired"}})
    old = repo.commit()
    rig.run_until_idle()
    assert shown(rig) == [
        "1 message to github/mine could not be sent. "
        "GitHub answered 401: Bad credentials. Renew github.token."
    ]
    rig.sql("UPDATE outbox SET refused_at = now() - interval '4 days'")
    new = repo.commit()
    rig.run_until_idle()
    rig.configure(**github.settings)
    retry(rig)
    assert (github.states(old), github.states(new), shown(rig)) == ([], ["success"], [])
    assert "Bad credentials" in caplog.text
    assert "github_pat" not in caplog.text + str([*map(tuple, rig.sql("SELECT outbox::text FROM outbox"))])


def test_the_check_tells_what_the_token_may_do(rig, github):
    project = rig.tracker.config.projects["mine"]
    assert check_access(project).startswith("The token belongs to perf-bot, who may write to team/engine.")
    github.permissions[BOT] = "read"
    with pytest.raises(PacelineError, match="needs write access to team/engine"):
        check_access(project)
    github.faults = [("GET /signed-out/user", (200, {}, b"<html>Sign in</html>"))]
    rig.configure(**github.settings | {"github": {"token": TOKEN, "api_url": f"{github.url}/signed-out/"}})
    with pytest.raises(PacelineError, match=r"does not answer in JSON. Check github.api_url"):
        check_access(rig.tracker.config.projects["mine"])
