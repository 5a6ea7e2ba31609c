"""Writes the emails. The outbox adds the sender, the recipients and the Message-ID."""

from collections.abc import Mapping
from datetime import UTC, datetime
from email.message import EmailMessage

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from core.prose import capital, printable
from reports.email.alert import Alert, CommitCard
from reports.email.chart import draw
from reports.findings import headline, lead, rows
from reports.wording import count

CHART = "chart@paceline"
MOST_ROWS = 24

TEMPLATES = Environment(
    loader=PackageLoader("reports.email"),
    autoescape=select_autoescape(["html"]),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def alert_email(alert: Alert, in_reply_to: str | None = None) -> EmailMessage:
    finding = alert.finding
    table = rows(finding.shifts) if finding else []
    context = {
        "alert": alert,
        "title": title(alert),
        "evidence": evidence(alert),
        "rows": table[:MOST_ROWS],
        "more_rows": len(table[MOST_ROWS:]) + (len(finding.other_shifts) if finding else 0),
        "chart": CHART if finding and alert.trace else None,
    }
    email = message(f"[{alert.project}] {title(alert)}", "alert.txt", in_reply_to, context)
    html = EmailMessage()
    html.set_content(TEMPLATES.get_template("alert.html").render(context), subtype="html")
    if finding and alert.trace:
        html.add_related(
            draw(alert.trace, lead(finding)), "image", "png", cid=f"<{CHART}>", disposition="inline"
        )
    email.make_alternative()
    email.attach(html)
    return email


def recovery_email(alert: Alert, fix: CommitCard, subject: str, in_reply_to: str) -> EmailMessage:
    return message(
        f"Re: {subject}", "recovery.txt", in_reply_to, {"alert": alert, "title": title(alert), "fix": fix}
    )


def silence_email(runner: str, testbed: str, seen_at: datetime, url: str) -> EmailMessage:
    context = {"runner": runner, "testbed": testbed, "since": minute(seen_at), "url": url}
    return message(f"[Paceline] {silence_title(runner, seen_at)}", "silence.txt", None, context)


def silence_title(runner: str, seen_at: datetime) -> str:
    return f"The runner {runner} has been silent since {minute(seen_at)}"


def minute(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def title(alert: Alert) -> str:
    """What, how much and which commit."""
    head = alert.suspects[-1]
    broken = f'"{" + ".join(alert.features)}" no longer works' if alert.features else "The engine is broken"
    what = headline(alert.finding) if alert.finding else broken
    where = f"{head.name} {head.subject[:72]}" if alert.named else f"{alert.base.name}..{head.name}"
    if not alert.named:
        where += f" ({count(alert.suspect_count, 'commit')})"
    return f"{capital(what)}{'' if alert.confirmed else ', unconfirmed'}: {where.strip()}"


def evidence(alert: Alert) -> str:
    head = alert.suspects[-1].name
    if alert.features:
        if not alert.confirmed:
            return "Unconfirmed: the commits in this range could not be told apart."
        return f"Confirmed: it failed twice at {head}, and worked twice at {alert.base.name}."
    if not alert.confirmed:
        return "Unconfirmed: no runner could measure it again."
    if alert.finding is None:
        return f"Confirmed: {head} failed again when built afresh, while {alert.base.name} still worked."
    rounds = count(alert.finding.rounds, "interleaved round")
    return f"Confirmed by measuring {alert.base.name} against {head} again, in {rounds}."


def message(
    subject: str, template: str, in_reply_to: str | None, context: Mapping[str, object]
) -> EmailMessage:
    email = EmailMessage()
    # A mail reader decodes `=?...?=` in a header, and a commit's subject is to stay as it was written.
    email["Subject"] = printable(subject).replace("=?", "=\u200b?")
    if in_reply_to:
        email["In-Reply-To"] = email["References"] = in_reply_to
    email.set_content(TEMPLATES.get_template(template).render(context))
    return email
