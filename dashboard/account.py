"""Who is looking, in the bar at the top, and why the buttons will not work for them."""

from dash import html

from dashboard.address import Address
from dashboard.parts import Node, attributes, box, span
from dashboard.visit import Visit
from tracker.sign_ins import SIGN_IN, SIGN_OUT


def account(visit: Visit) -> Node:
    caller = visit.caller
    if caller.role is None:
        to = Address(SIGN_IN).changed(next=str(visit.address))
        return html.A("Sign in", href=str(to), target="_self", className="button live")
    through = ", through the proxy" if caller.proof == "proxy" else ""
    parts = [html.Strong(caller.name), span("muted", f"Signed in as a {caller.role}{through}")]
    if caller.proof == "cookie":
        parts.append(html.Form(html.Button("Sign out", className="button"), action=SIGN_OUT, method="POST"))
    summary = html.Summary(
        span("chosen", caller.name),
        **attributes(aria_label=caller.name, data_initial=caller.name[:1].upper()),
    )
    return html.Details([summary, box("choices", *parts)], className="menu account live", id="menu-account")


def refusal(visit: Visit) -> str | None:
    """What a button says in place of acting. The tracker would refuse it anyway."""
    caller = visit.caller
    if visit.static or caller.may("maintainer"):
        return None
    standing = (
        f"You are signed in as {caller.name}, who may only read" if caller.role else "You are not signed in"
    )
    return f"This takes a maintainer. {standing}."
