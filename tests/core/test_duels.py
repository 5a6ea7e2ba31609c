"""Where a comparison of two arms stands."""

from datetime import UTC, datetime

from core.alerts.model import Policy
from core.duels import standing
from core.jobs import Answer, Failure, Launch
from core.results import Run, with_units
from reports.comparison import as_markdown


def launch(round, arm, speed=100.0, tokens=128, answer="four", failure=None, case="chat"):
    counts = {"requests": 8, "failed": 0, "input_tokens": 256, "output_tokens": 8 * tokens}
    run = Run(case=case, counts=counts, metrics=with_units({"output_tokens_per_s": speed + round / 10 * arm}))
    return Launch(
        round=round,
        arm=arm,
        cases=[case],
        started_at=datetime.now(UTC),
        duration_s=1,
        runs=[] if failure else [run],
        answers=[Answer(prompt="2+2", tokens=[answer])],
        failure=failure,
    )


def rounds(count, base=None, **head):
    return [each for n in range(count) for each in (launch(n, 0, **base or {}), launch(n, 1, **head))]


def test_same_needs_an_interval_that_excludes_a_change_that_matters():
    assert standing(rounds(2), Policy()).comparison.verdict == "inconclusive"
    assert standing(rounds(6), Policy()).comparison.verdict == "same"


def test_arms_that_did_different_work_are_incomparable_at_once():
    result = standing(rounds(1, speed=200, tokens=51), Policy())
    assert (result.comparison.verdict, result.comparison.measure_on) == ("incomparable", False)
    assert "completion" in result.reasons[0]


def test_one_chance_failure_is_measured_past():
    crash = Failure(kind="crash", cause="Killed")
    once = [*rounds(2), launch(2, 0), launch(2, 1, failure=crash)]
    assert standing(once, Policy()).comparison.measure_on
    twice = [*once, launch(3, 0), launch(3, 1, failure=crash)]
    assert standing(twice, Policy()).reasons == ["The head failed (crash): Killed"]


def test_outputs_differ_only_if_each_arm_agrees_with_itself():
    assert standing(rounds(2, answer="five"), Policy()).outputs.state == "differ"
    assert standing([*rounds(2), launch(2, 1, answer="five")], Policy()).outputs.state == "vary"


def test_a_case_name_stays_text_in_markdown():
    name = "a|b <i>@team"
    table = as_markdown(standing(rounds(6, {"case": name}, case=name, speed=80), Policy()), "title", 0.03)
    assert (
        "| a\\|b \\<i\\>@\u200bteam | output throughput | 100 tokens/s | 80.2 tokens/s | 19.8% slower |"
        in table
    )
