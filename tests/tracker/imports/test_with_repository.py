"""Git resolves and orders imported commits, and runners are left to their own series."""

import pytest

from tests.support.commands import config_for
from tests.support.imports import noisy, write_history, write_result


@pytest.fixture
def configured(importer, rig, repo, mailbox):
    path = config_for(repo.path, mailbox.url, importer.folder)
    path.write_text(path.read_text().replace("backfill = 20", "backfill = 3"))
    rig.configure(backfill=3)
    return importer


def test_git_orders_short_shas_and_tags_from_before_the_backfill(configured, rig, repo):
    shas = repo.commits(16)
    repo.git("tag", "v1.0.0", shas[1])
    labels = [shas[0][:8], "1.0.0", *(each[:8] for each in shas[2:])]
    rows = sorted(zip(labels, noisy([50] * 9 + [60] * 7), strict=True))
    configured(write_history(configured.folder / "a.csv", *zip(*rows, strict=True)))
    assert [point["sha"] for point in rig.points("ttft_p50")] == shas
    (regression,) = rig.regressions()
    assert (regression["state"], regression["culprit"], regression["branch"]) == (
        "unconfirmed",
        shas[9],
        "main",
    )

    rig.run_until_idle()
    assert {arm.commit for lease in rig.leases for arm in lease.job.arms} == set(shas[-3:])
    assert [point["sha"] for point in rig.points("ttft_p50")] == shas[-3:]
    assert len(rig.points("ttft_p50", testbed="imported")) == 16


def test_old_history_sends_no_mail_and_a_new_regression_one_with_its_recovery(configured, rig, repo, mailbox):
    shas = repo.commits(26)
    configured(write_history(configured.folder / "a.csv", shas, noisy([40] * 8 + [50] * 18)))
    rig.tick()
    assert (len(rig.regressions()), mailbox.messages) == (1, [])

    def push(milliseconds):
        configured(
            write_result(configured.folder / "r.json", milliseconds / 1000), "--commit", sha := repo.commit()
        )
        rig.tick()
        return sha

    culprit, *_ = map(push, (70, 70.2, 69.8, 70.1))
    (subject,) = mailbox.subjects
    assert f"slower in short, unconfirmed: {culprit[:7]}" in subject
    fix, _ = map(push, (50, 50.1))
    assert [(r["state"], r["recovered_by"]) for r in rig.regressions()] == [
        ("unconfirmed", None),
        ("recovered", fix),
    ]
    assert mailbox.subjects == [subject, f"Re: {subject}"]


@pytest.mark.parametrize("is_fetched", [False, True])
def test_history_that_is_imported_with_no_repository_ends_up_on_its_branch(importer, rig, repo, is_fetched):
    shas = repo.commits(14)
    if is_fetched:
        rig.fetch()
    labels = [each[:9] for each in shas]
    importer(
        write_history(importer.folder / "a.csv", labels, noisy([50] * 7 + [60] * 7)), "--project", "mine"
    )
    rig.tick()
    (loose,) = rig.regressions()
    rig.triage(loose["id"], triage="acknowledged")
    rig.fetch()
    rig.tick()
    (moved,) = rig.regressions()
    assert (moved["id"], moved["triage"], moved["branch"]) == (loose["id"], "acknowledged", "main")
    assert (moved["culprit"], [point["sha"] for point in rig.points("ttft_p50")]) == (shas[7], shas)
    assert rig.sql("SELECT count(*) FROM commits") == [(14,)]


def test_what_git_cannot_place_is_kept_and_told(configured, rig, repo):
    shas = repo.commits(2)
    repo.git("checkout", "--quiet", "-b", "release")
    repo.git("tag", "v2.0.1", release := repo.commit())
    side = repo.commit()
    path = write_history(configured.folder / "a.csv", [*shas, "v2.0.1", side, "nightly-7"], range(1, 6))
    lacking, apart = configured(path)["warnings"]
    assert ('"nightly-7"' in lacking, side[:7] in apart) == (True, True)
    charted = {"main": shas, "(releases)": [release], "(imported)": ["nightly-7"]}
    rig.fetch()
    assert {name: [p["sha"] for p in rig.points("ttft_p50", branch=name)] for name in charted} == charted
    assert rig.sql("SELECT count(*) FROM trackings WHERE state = 'queued'") == [(2,)]

    done = configured.run(write_result(configured.folder / "r.json", 1), "--commit", "abcdef1")
    assert (done.returncode, 'no commit or tag "abcdef1"' in done.stderr) == (2, True)


def test_asked_to_share_a_runners_series_the_runner_confirms(configured, rig, repo):
    shas = [*repo.commits(9), *repo.commits(6, ttft_ms=30)]
    path = write_history(configured.folder / "a.csv", shas[::2], noisy([20] * 5 + [30] * 3))
    configured(path, "--testbed", "default")
    rig.run_until_idle()
    assert [(r["state"], r["culprit"]) for r in rig.regressions()] == [("located", shas[9])]
    assert [point["runner"] for point in rig.points("ttft_p50")[-3:]] == [None, "gpu-1", None]
