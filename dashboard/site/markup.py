"""Turns a page's Dash components into HTML."""

from collections.abc import Callable
from html import escape

from dashboard.parts import Node
from dashboard.site.privacy import json_without_paths, without_paths

NAMES = {"className": "class", "tabIndex": "tabindex"}
ADDRESSES = ("href", "data-address")


def markup(node: Node, relink: Callable[[str], str | None], *, public: bool = False) -> str:
    """What has the class `live` is left out. A link that `relink` has no file for becomes its text."""
    if node is None:
        return ""
    if isinstance(node, str):
        return escape(without_paths(node) if public else node)
    if isinstance(node, list | tuple):
        return "".join(markup(child, relink, public=public) for child in node)
    element = node.to_plotly_json()
    tag, properties = element["type"].lower(), dict(element["props"])
    if "live" in (properties.get("className") or "").split():
        return ""
    if tag == "a" and properties["href"].startswith("/"):
        properties["href"] = relink(properties["href"])
        tag = "a" if properties["href"] else "span"
    inside = markup(properties.pop("children", None), relink, public=public)
    if public:
        properties = {name: fit_to_publish(name, value) for name, value in properties.items()}
    written = "".join(
        f' {NAMES.get(name, name)}="{escape(str(value))}"'
        for name, value in properties.items()
        if value is not None
    )
    return f"<{tag}{written}>{inside}</{tag}>"


def fit_to_publish(name: str, value: object) -> object:
    if not isinstance(value, str) or name in ADDRESSES:
        return value
    is_json = name.startswith("data-") and value.startswith(("{", "["))
    return json_without_paths(value) if is_json else without_paths(value)
