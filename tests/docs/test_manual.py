"""The manual and the code say the same."""

import re
from pathlib import Path
from typing import get_args

import pytest
from pydantic import BaseModel

from core.config import Config
from core.experiments.definition import Definition
from paceline.cli import COMMANDS
from paceline.configuration import load_tracker_config

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def prose_of(page):
    return re.sub(r"```.*?```", "", text_of(page), flags=re.DOTALL)


def keys_in(annotation):
    if annotation is Definition:  # It is made from an experiment file, and nobody writes it.
        return set()
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = annotation.model_fields
        return set(fields).union(*(keys_in(field.annotation) for field in fields.values()))
    return set().union(*map(keys_in, get_args(annotation)))


def test_every_setting_is_in_the_manual():
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", "\n".join(map(text_of, PAGES)), flags=re.DOTALL))
    named = set(re.findall(r"[a-z][a-z0-9_]*", code.replace("--", " ").replace("-", "_")))
    assert keys_in(Config) - named == set()


def test_the_complete_configuration_is_complete(tmp_path):
    path = tmp_path / "paceline.toml"
    path.write_text(text_of("docs/configuration.md").split("```toml")[1].partition("```")[0])
    assert load_tracker_config(path).projects["mine"].cases["short"].requests == 8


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
            headings = re.findall(r"^#+ (.*)", prose_of(target), flags=re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], link
