"""Menus, which are links, and buttons, which call the API. The class `live` keeps one off static pages."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass

from dash import html

from dashboard.address import Address
from dashboard.parts import Node, attributes, box, span
from tracker.views.projects import LineKey

API = "/api/v1"


@dataclass(frozen=True)
class Choice:
    label: str
    address: Address
    chosen: bool
    toggled: Address | None = None
    """Where several can be chosen: the address with this one added or taken away."""


@dataclass(frozen=True)
class Field:
    """Asked for in a dialog, and sent under `name`. Left empty, it is sent as null."""

    name: str
    label: str
    value: str = ""
    type: str = "text"
    required: bool = False


def menu(label: str, shown: str, choices: Iterable[Choice]) -> Node:
    rows = [part for choice in choices for part in menu_row(choice)]
    summary = html.Summary([span("muted", label), span("chosen", shown)])
    return html.Details([summary, box("choices", *rows)], className="menu", id=f"menu-{label.lower()}")


def menu_row(choice: Choice) -> list[Node]:
    current = attributes(aria_current="true" if choice.chosen else "false")
    name = html.A(choice.label, href=str(choice.address), className="choice", **current)
    if choice.toggled is None:
        return [name]
    said = attributes(aria_label=f"{'Remove' if choice.chosen else 'Add'} {choice.label}")
    return [html.A(href=str(choice.toggled), className=f"tick live {'on' * choice.chosen}", **said), name]


def several(address: Address, name: str, options: Mapping[str, str], chosen: Sequence[str]) -> list[Choice]:
    """A click on a label chooses it alone, and one on its box adds or removes it."""
    return [
        Choice(
            label,
            address.changed(**{name: value}),
            value in chosen,
            address.changed(
                **{name: [c for c in chosen if c != value] if value in chosen else [*chosen, value]}
            ),
        )
        for value, label in options.items()
    ]


def tabs(label: str, choices: Iterable[Choice], kind: str = "") -> Node:
    links = [menu_row(choice)[-1] for choice in choices]
    return html.Nav(links, className=f"tabs {kind}", **attributes(aria_label=label))


def action(
    label: str,
    method: str,
    path: object,
    body: Mapping[str, object] | None = None,
    *,
    fields: Sequence[Field] = (),
    kind: str = "",
    hint: str | None = None,
) -> Node:
    call = {"method": method, "path": f"{API}{path}", "body": body, "fields": [asdict(f) for f in fields]}
    return html.Button(label, className=f"button live {kind}", title=hint, **attributes(data_action=call))


def line_path(line: LineKey, what: str) -> Address:
    return Address(f"/projects/{line.project}/{what}").changed(testbed=line.testbed)


def measure_button(line: LineKey, sha: str, state: str) -> Node:
    if state not in ("queued", "failed", "skipped"):
        return None
    label = "Retry" if state == "failed" else "Measure now"
    return action(label, "POST", line_path(line, "measurements"), {"commit": sha})


def note_button(line: LineKey, reference: str) -> Node:
    fields = [
        Field("commit", "Commit or release", reference, required=True),
        Field("text", "Note", type="textarea", required=True),
    ]
    return action("Add a note", "POST", line_path(line, "notes"), fields=fields)
