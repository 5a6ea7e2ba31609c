"""Signing in and out."""

from dataclasses import replace

from playwright.sync_api import expect

from paceline.commands.serve import invitation
from tests.support.access import OWN_PAGE, app_with, client_of, showing, token_for
from tracker.tokens import revoke_tokens, sign_in_link


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def give(page, token):
    page.get_by_label("Token", exact=True).fill(token)
    page.keyboard.press("Enter")


def sign_in(http, token, headers=OWN_PAGE, **fields):
    return http.post("/sign-in", data={"token": token, **fields}, headers=headers)


def test_on_loopback_the_buttons_ask_for_a_sign_in_which_the_printed_link_gives(tracked, url, open_tab):
    page = open_tab(url)
    page.goto("/runners")
    runner = page.locator(".runners .card", has_text="gpu-1")
    button(runner, "Pause").click()
    expect(page.get_by_role("dialog")).to_contain_text("This takes a maintainer. You are not signed in.")
    button(page.get_by_role("dialog"), "Sign in").click()
    expect(page.locator("h1")).to_have_text("Sign in")

    page.goto(sign_in_link(tracked.tracker, url))
    page.get_by_role("link", name="Runners").click()
    button(runner, "Pause").click()
    expect(button(runner, "Resume")).to_be_visible()
    page.locator(".account summary").click()
    button(page, "Sign out").click()
    expect(page.get_by_role("link", name="Sign in")).to_be_visible()
    assert tracked.sql("SELECT count(*) FROM sign_ins") == [(0,)]


def test_a_link_to_a_private_tracker_leads_through_sign_in_until_the_token_is_revoked(
    tracked, serve, open_tab
):
    page = open_tab(serve(app_with(tracked, loopback=False, pages=True)), tolerate="401")
    page.goto("/projects/mine?case=short&metric=tpot_p50")
    give(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("That is not a token of this tracker")
    give(page, f" {token_for(tracked, 'viewer', 'guest')} ")
    button(page, "Add a note").click()
    assert page.url.endswith("/projects/mine?case=short&metric=tpot_p50")
    expect(page.get_by_role("dialog")).to_contain_text("You are signed in as guest, who may only read")
    with tracked.database.transaction() as session:
        revoke_tokens(session, "guest")
    expect(page.locator("main")).to_contain_text("This tracker is private.")


def test_a_sign_in_holds_on_another_tracker_of_the_database_until_it_expires(rig):
    first, second = (client_of(app_with(rig, reading="private", pages=pages)) for pages in (True, False))
    cookie = sign_in(first, token_for(rig, "maintainer")).headers["set-cookie"]
    assert "HttpOnly; Max-Age=2592000; Path=/; SameSite=lax" in cookie
    assert cookie.partition("=")[2][:20] not in str([*map(tuple, rig.sql("SELECT * FROM sign_ins"))])
    second.cookies = first.cookies
    assert second.get("/api/v1/projects").status_code == 200
    rig.sql("UPDATE sign_ins SET expires_at = now()")
    assert second.get("/api/v1/projects").status_code == 401


def test_what_signs_in_and_where_it_leads(rig):
    app, viewer = app_with(rig, pages=True), token_for(rig, "viewer")
    code = sign_in_link(rig.tracker, "").partition("#")[2]
    http = client_of(app)
    assert http.get("/git/mine/info/refs", headers={"Cookie": f"paceline_sign_in={code}"}).status_code == 401
    assert [sign_in(http, code).status_code, sign_in(http, code).status_code] == [303, 303]
    assert "That link has been used" in sign_in(client_of(app), code).text
    assert "That token is a runner" in sign_in(client_of(app), token_for(rig, "runner")).text
    assert sign_in(client_of(app), viewer, {"Origin": "https://example.org"}).status_code == 403
    assert "Secure" in sign_in(client_of(app), viewer, {"Origin": "https://127.0.0.1"}).headers["set-cookie"]
    for elsewhere in ("https://example.org", "//example.org", "/\\example.org", "/\t/example.org"):
        assert sign_in(http, viewer, next=elsewhere).headers["location"] == "/"
    assert "<b>" not in http.get("/sign-in", params={"next": '"><b>'}).text


def test_dash_is_asked_for_nothing_but_a_page(rig):
    http = client_of(app_with(rig, pages=True))
    assert "Runners" in http.post("/_dash-update-component", json=showing("/runners")).text
    for body in ({}, [], showing("/") | {"output": "other.children"}, showing(7), showing("/projects/\0")):
        assert http.post("/_dash-update-component", json=body).status_code == 400
    assert http.get("/_dash-component-suites/dash/nothing.js").status_code == 404


def test_a_shared_trackers_log_gets_no_link_that_signs_in(rig):
    assert invitation(rig.tracker, "http://127.0.0.1:1").startswith("http://127.0.0.1:1/sign-in#link-")
    shared = replace(rig.tracker, url="https://perf.example.org")
    assert invitation(shared, "http://127.0.0.1:1").startswith(
        "https://perf.example.org/sign-in with a token"
    )
