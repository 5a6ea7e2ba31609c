"""The medians of arms that took turns."""

from statistics import median

import pytest

from core.protocol.jobs import LaunchResult, values_by_round
from core.protocol.results import Pairing, RunResult, with_units
from core.statistics.medians import median_ratios
from tests.support.experiments import TODAY

NAME = "e2e_p50"


def slices(*latencies):
    return [{NAME: each} if each else {} for each in latencies]


def compared(*arms, unpaired=()):
    """Each arm's median, as a comparison gets it."""
    everyone, launches = [slices(*each) for each in arms], []
    for index, own in enumerate(arms):
        ratios = {} if index in unpaired else median_ratios(everyone[index], everyone)
        pairing = Pairing(way="alternating", median_ratios=ratios)
        run = RunResult(case="a", metrics=with_units({NAME: median(own)}), pairing=pairing)
        launches.append(
            LaunchResult(round=0, arm=index, cases=["a"], started_at=TODAY, duration_s=1, runs=[run])
        )
    return [values["a", NAME] for values in values_by_round(launches)[0].values()]


def test_a_machine_that_changes_speed_between_two_turns_does_not_move_the_median():
    assert compared([1, 1, 1, 4, 4], [1, 1, 4, 4, 4]) == pytest.approx([2, 2])


def test_a_real_change_keeps_its_size_and_level_among_any_number_of_arms():
    base = [1, 1, 2, 4, 4]
    arms = [[factor * each for each in base] for factor in (1, 1.05, 3)]
    assert compared(*arms) == pytest.approx([2, 2.1, 6])


def test_the_runs_own_medians_stand_where_an_arm_has_no_ratio():
    assert compared([1, 1, 1, 4, 4], [1, 1, 4, 4, 4], unpaired=[1]) == [1, 4]


@pytest.mark.parametrize(
    ("own", "other"),
    [
        ((1, 1), (2, 2)),
        ((1, 1, 1, 1), (2, 2, 2)),
        ((1, 1, 1, 1, 1, 1), (2, 2, 2, None, None, None)),
    ],
    ids=["few slices", "an arm was cut short", "half of the slices lack it"],
)
def test_there_is_no_ratio_without_enough_shared_slices(own, other):
    assert median_ratios(slices(*own), [slices(*own), slices(*other)]) == {}
