"""Notes and changes to the queue, through the API."""


def post(rig, path, **body):
    return rig.http.post(f"/api/v1/{path}", json=body, headers=rig.auth("admin"))


def test_a_note_needs_a_known_commit_and_some_text(rig, repo):
    sha = repo.commit()
    rig.fetch()
    assert post(rig, "projects/mine/notes", commit=sha[:6], text=" New driver ").status_code == 201
    assert post(rig, "projects/mine/notes", commit="nowhere", text="Lost").status_code == 404
    assert post(rig, "projects/mine/notes", commit="%%%%", text="Lost").status_code == 404
    for text in (" ", "a\0b"):
        assert post(rig, "projects/mine/notes", commit=sha, text=text).status_code == 422
    assert [(note["sha"], note["text"]) for note in rig.items("notes")] == [(sha, "New driver")]


def test_measure_now_goes_ahead_of_the_backlog_and_is_asked_only_once(rig, repo):
    shas = repo.commits(8)
    rig.fetch()
    rig.work()
    first, again = (post(rig, "projects/mine/measurements", commit=shas[5]).json()["id"] for _ in range(2))
    assert rig.lease().job_id == first == again
    assert "already measured" in post(rig, "projects/mine/measurements", commit=shas[7]).json()["detail"]


def test_a_cancelled_job_loses_its_lease_and_a_retry_measures_the_commit(rig, repo):
    repo.commit()
    rig.fetch()
    lease = rig.lease()
    assert post(rig, f"jobs/{lease.job_id}/cancel").json()["state"] == "cancelled"
    assert rig.report(lease).status_code == 409
    rig.run_until_idle()
    assert rig.states() == ["skipped"]
    retried = post(rig, f"jobs/{lease.job_id}/retry").json()["id"]
    rig.run_until_idle()
    assert rig.states() == ["measured"]
    assert post(rig, f"jobs/{retried}/cancel").status_code == 400


def test_a_comparison_adds_no_points_and_asking_again_adds_rounds(rig, repo):
    base, head = repo.commits(2)
    rig.run_until_idle()
    before = rig.points()
    for rounds in ({0, 1}, {2, 3}):
        asked = [post(rig, "projects/mine/comparisons", base=base, head=head, rounds=2) for _ in range(2)]
        assert asked[0].json()["id"] == asked[1].json()["id"]
        rig.run_until_idle()
        assert {turn.round for turn in rig.leases[-1].job.turns} == rounds
    assert rig.points() == before
    assert post(rig, "projects/mine/comparisons", base=base, head=base).status_code == 400
