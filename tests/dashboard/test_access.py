"""Who may press the dashboard's buttons."""

from dataclasses import replace

from fastapi.testclient import TestClient
from playwright.sync_api import expect

from core.leases import token_file
from dashboard.app import mount
from tracker.api.app import create_app

OWN = {"Origin": "http://127.0.0.1"}


def pause(client, headers):
    return client.patch("/api/v1/runners/gpu-1", json={"paused": True}, headers=headers).status_code


def app_for(tracker, loopback=True):
    return create_app(tracker, lambda app: mount(app, tracker), loopback=loopback)


def test_only_the_dashboards_own_page_on_loopback_needs_no_token(tracked):
    for origin in ("http://other.example.org", "http://127.0.0.1:3000", "null"):
        assert pause(tracked.http, {"Origin": origin}) == 401, origin
    assert pause(tracked.http, {}) == 401
    assert pause(tracked.http, OWN | {"X-Forwarded-For": "192.0.2.1"}) == 401
    rebound = TestClient(tracked.app, "http://other.example.org")
    assert pause(rebound, {"Origin": "http://other.example.org"}) == 401
    exposed = TestClient(app_for(tracked.tracker, loopback=False), "http://127.0.0.1")
    assert pause(exposed, OWN) == 401
    assert pause(exposed, OWN | tracked.auth("runner")) == 403
    assert tracked.http.post("/api/v1/leases", headers=OWN).status_code == 401
    assert tracked.http.post("/api/v1/projects/mine/experiments", headers=OWN).status_code == 401
    assert tracked.sql("SELECT count(*) FROM runners WHERE paused") == [(0,)]
    assert pause(tracked.http, OWN) == 204


def test_a_tracker_with_a_public_address_asks_for_the_token_once(tracked, open_tab, serve):
    url = serve(app_for(replace(tracked.tracker, url="https://perf.example.org")))
    page = open_tab(url, tolerate="401")
    page.goto("/runners")
    runner = page.locator(".runners .card", has_text="gpu-1")
    runner.get_by_role("button", name="Pause").click()
    for token in ("wrong", token_file(tracked.home, "admin").read_text().strip()):
        expect(page.get_by_role("dialog")).to_contain_text(
            "admin.token" if token == "wrong" else "is not this"
        )
        page.get_by_label("Admin token", exact=True).fill(token)
        page.keyboard.press("Enter")
    runner.get_by_role("button", name="Resume").click()
    expect(runner.get_by_role("button", name="Pause")).to_be_visible()
    page.close()
