"""Turns a page's Dash components into HTML."""

from collections.abc import Callable
from html import escape

from dashboard.parts import Node

NAMES = {"className": "class", "tabIndex": "tabindex"}


def markup(node: Node, relink: Callable[[str], str | None]) -> str:
    """What has the class `live` is left out. A link that `relink` has no file for becomes its text."""
    if node is None:
        return ""
    if isinstance(node, str):
        return escape(node)
    if isinstance(node, list | tuple):
        return "".join(markup(child, relink) for child in node)
    element = node.to_plotly_json()
    tag, properties = element["type"].lower(), dict(element["props"])
    if "live" in (properties.get("className") or "").split():
        return ""
    if tag == "a" and properties["href"].startswith("/"):
        properties["href"] = relink(properties["href"])
        tag = "a" if properties["href"] else "span"
    inside = markup(properties.pop("children", None), relink)
    written = "".join(
        f' {NAMES.get(name, name)}="{escape(str(value))}"'
        for name, value in properties.items()
        if value is not None
    )
    return f"<{tag}{written}>{inside}</{tag}>"
