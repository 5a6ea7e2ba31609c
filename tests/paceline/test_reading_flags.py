import pytest

from core.errors import InputError
from paceline.reading_flags import options


def test_a_unit_or_a_direction_is_for_one_name_or_for_all():
    read = options(unit=["ms", "rate=4 = t/s"], better=["Score=Higher"])
    assert (read.unit, read.better) == ({"": "ms", "rate=4": "t/s"}, {"Score": "higher"})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"commit": ""}, "--commit is empty"),
        ({"commit_pattern": "("}, "--commit-pattern is not a regular expression"),
        ({"better": ["a=up"]}, 'cannot be "up". Choose from: lower, higher, neither'),
        ({"unit": ["a="]}, "--unit needs a value"),
    ],
)
def test_a_wrong_flag_is_named(given, message):
    with pytest.raises(InputError, match=message):
        options(**given)
