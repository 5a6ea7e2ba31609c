"""Which rows a comparison of two revisions shows."""

from core.protocol.jobs import LaunchResult
from reports.comparison import shown
from tests.support.experiments import NOISE, TODAY, compared, run


def rows(ttft_swing):
    NOISE.seed(1)
    launches = [
        LaunchResult(round=number, arm=arm, cases=["a"], started_at=TODAY, duration_s=1, runs=[own])
        for number in range(6)
        for arm in (0, 1)
        for own in [run("a", ttft=0.1 + arm * ttft_swing * (-1) ** number)]
    ]
    return {each.key[1]: each.verdict for each in shown(compared(launches))}


def test_a_metric_beyond_the_headline_ones_is_shown_when_it_alone_holds_up_the_verdict():
    assert rows(ttft_swing=0) == {"output_tokens_per_s": "same"}
    assert rows(ttft_swing=0.01) == {"output_tokens_per_s": "same", "ttft_mean": "inconclusive"}
