"""Unpushed work, measured on the tracker's runners."""

from random import Random

import pytest

from core.errors import InputError
from paceline.remote_comparison import patch_between
from paceline.revisions import snapshot
from tests.support.access import bearer, token_for
from tests.support.browser import served
from tests.support.in_process import paceline

ROUTE = "/api/v1/projects/mine/branch-comparisons"


def send(rig, **body):
    return rig.http.post(ROUTE, json=body, headers=bearer(token_for(rig, "maintainer")))


def definitions(rig):
    return rig.sql("SELECT string_agg(definition::text, '') FROM experiments")[0][0]


def measure(rig, applies_patch):
    while lease := rig.lease():
        result = rig.measure(lease.job)
        for launch in (each for each in result.launches if each.arm == 1 and applies_patch):
            launch.runs = [rig.run("short", rig.repo.speed | {"gap_ms": 50})]
            launch.runs[0].details |= lease.job.arms[1].alterations()
        rig.leases.append(lease)
        rig.report(lease, result).raise_for_status()
    rig.tick()


@pytest.mark.parametrize(("applies_patch", "verdict"), [(True, "slower"), (False, "incomparable")])
def test_a_patch_gets_a_verdict_and_leaves_no_point_and_no_secret(rig, applies_patch, verdict):
    rig.configure(env={"HF_TOKEN": "hf_secret"})
    base = rig.repo.commit()
    rig.run_until_idle()
    points = rig.sql("SELECT count(*) FROM points")
    view = send(rig, base=base, patch="my private work", title="Mine").raise_for_status().json()
    assert (view["state"], view["ahead"]) == ("queued", 0)
    measure(rig, applies_patch)
    report = rig.http.get(f"/api/v1/experiments/{view['id']}/report.json").json()
    assert (report["verdict"], report["comparison"]["verdict"]) == (verdict, verdict)
    assert "Head against base" in rig.http.get(f"/api/v1/experiments/{view['id']}/report.html").text
    assert rig.leases[-1].job.arms[1].engine.env == {"HF_TOKEN": "hf_secret"}
    job = rig.leases[-1].job_id
    names = ("", "/report.html", "/report.md", "/report.csv", "/report.json")
    for path in ("/experiments", f"/jobs/{job}", *(f"/experiments/{view['id']}{name}" for name in names)):
        assert "private work" not in rig.http.get(f"/api/v1{path}").raise_for_status().text
    assert "hf_secret" not in definitions(rig)
    assert (rig.sql("SELECT count(*) FROM points"), rig.regressions()) == (points, [])


def test_variables_of_workers_and_cases_reach_the_runner_and_are_not_stored(rig):
    own, worker = {"env": {"TOKEN": "case_secret"}}, {"env": {"TOKEN": "worker_secret"}}
    router = ["route", "{port}", "{port:decode}"]
    rig.configure(router=router, workers={"decode": worker}, cases={"own": own, "short": {}})
    base = rig.repo.commit()
    rig.run_until_idle()
    send(rig, base=base, patch="work").raise_for_status()
    job = rig.lease().job
    assert (job.arms[1].engine.workers["decode"].env, job.cases["own"].env) == (worker["env"], own["env"])
    stored = definitions(rig)
    assert ("_secret" in stored, "TOKEN" in stored) == (False, True)


def test_a_budget_that_ends_in_the_queue_is_an_error_and_no_verdict(rig, monkeypatch):
    base = rig.repo.commit()
    rig.run_until_idle()
    monkeypatch.setenv("PACELINE_TOKEN", token_for(rig, "maintainer"))
    with served(rig.app) as url:
        done = paceline("compare", base, "--server", url, "--budget", "1s", cwd=rig.repo.path)
    assert (done.returncode, done.stdout) == (2, "")
    assert "Raise --budget" in done.stderr


def test_an_unknown_base_or_case_and_a_large_patch_are_refused(rig):
    base = rig.repo.commit()
    rig.fetch()
    assert "has not fetched the base" in send(rig, base="0" * 40, patch="").json()["detail"]
    assert 'Did you mean "short"' in send(rig, base=base, patch="", cases=["shor"]).json()["detail"]
    assert send(rig, base=base, patch="x" * 2_000_000).status_code == 413


def test_a_patch_carries_any_bytes_and_has_a_limit(repo):
    base = repo.commit()
    (repo.path / "latin.txt").write_bytes(b"caf\xe9\r\n")
    (repo.path / "work.patch").write_text(patch_between(repo.path, base, snapshot(repo.path)))
    (repo.path / "latin.txt").unlink()
    repo.git("apply", "work.patch")
    assert (repo.path / "latin.txt").read_bytes() == b"caf\xe9\r\n"
    (repo.path / "weights.bin").write_bytes(Random(0).randbytes(800_000))
    with pytest.raises(InputError, match="the tracker takes 900 kB"):
        patch_between(repo.path, base, snapshot(repo.path))
