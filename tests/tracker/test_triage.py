"""What people say about a regression holds."""

import pytest


@pytest.fixture
def suspected(rig, repo):
    repo.commits(10)
    rig.run_until_idle()
    repo.commit(gap_ms=13)
    rig.fetch()
    rig.work()
    (regression,) = rig.regressions()
    return regression["id"]


@pytest.mark.parametrize(
    ("word", "stays_open"), [("acknowledged", True), ("accepted", False), ("dismissed", False)]
)
def test_nothing_triaged_is_raised_again(rig, repo, mailbox, suspected, word, stays_open):
    rig.run_until_idle()
    assert rig.triage(suspected, triage=word).json()["open"] is stays_open
    repo.commits(4)
    rig.run_until_idle()
    assert [regression["id"] for regression in rig.items("regressions")] == [suspected]
    assert len(mailbox.messages) == 1


def test_dismissing_a_suspicion_ends_its_measuring(rig, mailbox, suspected):
    rig.triage(suspected, triage="dismissed")
    rig.tick()
    assert rig.lease() is None
    assert mailbox.messages == []


def test_a_bug_is_linked_without_touching_the_rest(rig, suspected):
    rig.triage(suspected, triage="acknowledged", note="Known")
    linked = rig.triage(suspected, bug_url="https://bugs.example.org/7").json()
    assert [linked[key] for key in ("triage", "note", "bug_url")] == [
        "acknowledged",
        "Known",
        "https://bugs.example.org/7",
    ]
    assert rig.triage(suspected, triage=None).json()["triage"] is None
    assert rig.triage(suspected, bug_url="javascript:alert(1)").status_code == 422
    assert rig.triage(suspected + 1, triage="accepted").status_code == 404
