"""The manual and the code say the same."""

import re

import pytest

from paceline.cli import COMMANDS
from tests.docs.pages import PAGES, prose_of, sections_of, text_of


def test_the_public_surface_lists_every_command_and_route(rig):
    page = text_of("docs/api.md")
    paths = rig.app.openapi()["paths"]
    routes = {f"{verb.upper()} {path.removeprefix('/api/v1')}" for path in paths for verb in paths[path]}
    assert set(re.findall(r"`([A-Z]+ /\S+)`", page)) == routes
    assert [name for name in COMMANDS if f"`{name}`" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose_of(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            assert anchor in sections_of(target), link
