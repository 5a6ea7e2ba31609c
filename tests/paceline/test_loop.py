"""The whole loop with nothing mocked: the real commands, git, Postgres, an engine and SMTP."""

import hashlib
import hmac
import os
import signal

import httpx
import psutil
import pytest

from db.embedded import EmbeddedPostgres
from paceline.home import home
from tests.support.commands import Service, config_for, wait_for
from tests.support.mailbox import text_of


def items(url, what, **query):
    return httpx.get(f"{url}/api/v1/projects/mine/{what}", params=query).json().get("items", [])


def states(url):
    return [commit["state"] for commit in items(url, "commits")][::-1]


def post_webhook(url):
    body = b'{"ref": "refs/heads/main"}'
    signature = "sha256=" + hmac.new(b"change-me", body, hashlib.sha256).hexdigest()
    headers = {"X-GitHub-Event": "push", "X-Hub-Signature-256": signature}
    assert httpx.post(f"{url}/webhooks/mine", content=body, headers=headers).status_code == 202


def test_a_push_becomes_points_and_an_email(repo, mailbox, tmp_path):
    repo.commits(4, gap_ms=4)
    repo.commit(crashes=True)
    repo.commits(4, crashes=False)
    origin = tmp_path / "origin.git"
    repo.git("clone", "--quiet", "--bare", ".", origin)
    config = config_for(origin, mailbox.url, tmp_path, extra='poll_interval = "1h"')

    with Service("serve", "--config", config, "--port", "0") as tracker:
        url = tracker.wait_for_line("Dashboard: ")
        with Service("runner", "--server", url) as runner:
            wait_for(lambda: states(url) == ["measured"] * 4 + ["failed"] + ["measured"] * 4)
            culprit = repo.commit("Sample one sequence at a time", gap_ms=16)
            repo.git("push", "--quiet", origin, "main")
            post_webhook(url)
            wait_for(lambda: mailbox.messages, seconds=200)
            assert runner.stop() == 0

        (failed,) = [commit for commit in items(url, "commits") if commit["state"] == "failed"]
        assert "the kernel for this GPU is missing" in failed["cause"]
        assert "Traceback" in httpx.get(f"{url}/api/v1/jobs/{failed['job']}").json()["launches"][0]["log"]
        points = items(url, "points", case="short", metric="tpot_p50")
        assert (len(points), points[-1]["sha"]) == (9, culprit)
        assert points[-1]["value"] > 2 * points[0]["value"] > 0
        assert [r["culprit"] for r in items(url, "regressions") if r["state"] == "located"] == [culprit]
        (email,) = mailbox.messages
        assert culprit[:7] in email["Subject"]
        link = text_of(email).partition("Chart:")[2].split()[0]
        assert httpx.get(link).status_code == 200
        assert tracker.stop() == 0
    assert "Traceback" not in tracker.output() + runner.output()
    assert not EmbeddedPostgres(home() / "postgres").is_running()


def test_a_killed_tracker_takes_its_runner_along_and_the_next_start_goes_on(repo, mailbox, tmp_path):
    repo.commits(3, gap_ms=15)
    arguments = ("serve", "--config", config_for(repo.path, mailbox.url, tmp_path), "--port", "0", "--runner")
    with Service(*arguments) as first:
        url = first.wait_for_line("Dashboard: ")
        wait_for(lambda: "measured" in states(url))
        family = psutil.Process(first.process.pid).children(recursive=True)
        first.stop(signal.SIGKILL)
        wait_for(lambda: not any(map(is_alive, family)))
    with Service(*arguments) as second:
        url = second.wait_for_line("Dashboard: ")
        wait_for(lambda: states(url) == ["measured"] * 3)
        assert len(items(url, "points", case="short", metric="ttft_p50")) == 3


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("flags", [(), ("--runner",)])
def test_a_signal_that_the_kernel_gives_to_another_thread_stops_the_tracker(repo, mailbox, tmp_path, flags):
    repo.commit()
    config = config_for(repo.path, mailbox.url, tmp_path)
    with Service("serve", "--config", config, "--port", "0", *flags) as tracker:
        url = tracker.wait_for_line("Dashboard: ")
        wait_for(lambda: states(url) == (["measured"] if flags else ["queued"]))
        threads = [thread.id for thread in psutil.Process(tracker.process.pid).threads()]
        os.kill(next(id for id in threads if id != tracker.process.pid), signal.SIGTERM)
        assert tracker.process.wait(30) == 0
