"""The webhook, tokens, paging and errors."""

import hashlib
import hmac
import re

import pytest
from fastapi.testclient import TestClient

from core.leases import token_file
from tracker.api.app import create_app
from tracker.history.sync import sync_if_due

BODY = b'{"ref": "refs/heads/main",  "repository": {"clone_url": "/not/this/one"}}'


def deliver(rig, body=BODY, secret="change-me", event="push", project="mine", signed=BODY):
    signature = "sha256=" + hmac.new(secret.encode(), signed, hashlib.sha256).hexdigest()
    headers = {"X-GitHub-Event": event, "X-Hub-Signature-256": signature}
    status = rig.http.post(f"/webhooks/{project}", content=body, headers=headers).status_code
    sync_if_due(rig.tracker, "mine")
    return status


def test_only_a_signed_push_brings_a_fetch_and_redelivery_adds_nothing(rig, repo):
    repo.commit()
    rig.fetch()
    repo.commit()
    assert deliver(rig, secret="wrong") == 401
    assert deliver(rig, body=BODY.replace(b"  ", b" ")) == 401
    assert rig.http.post("/webhooks/mine", content=BODY).status_code == 401
    assert rig.http.post("/webhooks/mine", headers={"X-Hub-Signature-256": b"\xe9"}).status_code == 401
    assert deliver(rig, project="other") == 404
    assert deliver(rig, event="ping") == 202
    assert len(rig.states()) == 1
    assert [deliver(rig), deliver(rig)] == [202, 202]
    assert rig.states() == ["queued", "queued"]


def test_a_project_with_no_secret_takes_no_webhook(rig):
    rig.configure(webhook_secret=None)
    assert deliver(rig, secret="") == 403


def test_lists_come_in_pages(rig, repo):
    shas = repo.commits(5)
    rig.fetch()
    seen, query = [], {"limit": 2}
    for _ in range(3):
        page = rig.http.get("/api/v1/projects/mine/commits", params=query).json()
        seen += [commit["sha"] for commit in page["items"]]
        query["cursor"] = page["next"]
    assert (seen, page["next"]) == (shas[::-1], None)


@pytest.mark.parametrize(
    ("path", "told"),
    [
        ("/api/v1/nothing", "There is no such route"),
        ("/api/v1/projects/mien/commits", 'Did you mean "mine"?'),
        ("/api/v1/projects/mine/commits?branch=x%00", "mine has no branch"),
        ("/api/v1/projects/mine/points?case=a&metric=b", "has no points"),
        ("/api/v1/jobs/7", "There is no job 7"),
    ],
)
def test_what_does_not_exist_is_a_json_404(rig, path, told):
    response = rig.http.get(path)
    assert response.status_code == 404
    assert told in response.json()["detail"]


def test_the_api_docs_use_our_own_assets(rig):
    assets = re.findall(r'(?:src|href)="([^"]+)"', rig.http.get("/api/v1/docs").text)
    assert len(assets) == 3
    assert all(path.startswith("/") and rig.http.get(path).status_code == 200 for path in assets)


def test_every_write_takes_the_right_token(rig):
    paths = rig.http.get("/api/v1/openapi.json").json()["paths"]
    writes = [
        (m, re.sub(r"{\w+}", "1", p)) for p in paths for m in paths[p] if m != "get" and p.startswith("/api")
    ]
    assert len(writes) >= 4
    admin = token_file(rig.home, "admin").read_text().strip()
    for method, path in [*writes, ("get", "/git/mine/info/refs")]:
        assert rig.http.request(method, path).status_code == 401, path
        assert rig.http.request(method, path, auth=("any", admin)).status_code == 401, path
    assert rig.http.patch("/api/v1/regressions/1", json={}, headers=rig.auth("runner")).status_code == 403


def test_reading_takes_a_token_beyond_loopback_and_under_a_foreign_name(rig):
    admin = token_file(rig.home, "admin").read_text().strip()
    exposed = TestClient(create_app(rig.tracker, lambda app: None, loopback=False), "http://127.0.0.1")
    for client in (exposed, TestClient(rig.app, "http://perf.example.org")):
        assert client.get("/api/v1/projects").status_code == 401
        assert client.get("/api/v1/projects", auth=("any", admin)).status_code == 200
        assert client.get("/healthz").status_code == 200


def test_deleting_a_token_file_revokes_it(rig):
    old = rig.auth("runner")
    token_file(rig.home, "runner").unlink()
    rig.configure()
    assert rig.http.post("/api/v1/leases", headers=old).status_code == 401
    assert rig.ask().status_code == 200
    assert token_file(rig.home, "runner").stat().st_mode & 0o777 == 0o600
