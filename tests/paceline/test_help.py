import pytest

from tests.support.in_process import paceline


@pytest.mark.parametrize(
    ("command", "switch"), [([], "--version"), (["bench"], "--no-stream"), (["token", "create"], "--json")]
)
def test_a_switch_is_shown_with_no_value(command, switch):
    shown = paceline(*command, "--help").stdout
    assert switch in shown
    assert "bool" not in shown


def test_an_argument_is_shown_with_no_python_type():
    shown = paceline("import", "--help").stdout
    assert "PATH" in shown
    assert "list[" not in shown
