import pytest

from tests.support.github import GitHub


@pytest.fixture
def github(rig, repo):
    """The rig's project is on this stand-in."""
    with GitHub(repo) as github:
        rig.configure(**github.settings)
        yield github
