"""What is told and to whom: one alert for each cause that still stands, and a reply when it ends."""

from contextlib import suppress
from email.message import EmailMessage

from sqlalchemy import exists, select

from core.config import check_address
from db.models import Branch, Message, Regression
from reports.email.compose import alert_email, recovery_email
from reports.notices import Notice, alert_notice, recovery_notice
from tracker.alerts.dossier import alert_of, commit_card
from tracker.alerts.line import StoredLine
from tracker.alerts.records import SETTLED
from tracker.alerts.recoveries import may_be_recovering
from tracker.notify.posting import Audience, audience_of, post_alert


def announce(line: StoredLine) -> None:
    for regression in line.regressions(~Regression.announced, Regression.state.in_(SETTLED)):
        if regression.kind == "regression" and may_be_recovering(line, regression):
            continue
        regression.announced = True
        if deserves_alert(line, regression):
            tell_alert(line, regression)
    replied = exists().where(Message.key == "recovery of " + Regression.message_id)
    for regression in line.regressions(
        Regression.state == "recovered", Regression.message_id.is_not(None), ~replied
    ):
        if regression.triage != "dismissed" and audience(line, regression):
            tell_recovery(line, regression)


def deserves_alert(line: StoredLine, regression: Regression) -> bool:
    if regression.triage or not audience(line, regression):
        return False
    if regression.kind != "improvement":
        return True
    is_fix = line.regressions(
        Regression.recovered_by_id == regression.head_id, Regression.message_id.is_not(None)
    )
    return line.settings.notify_improvements and not is_fix


def audience(line: StoredLine, regression: Regression) -> Audience:
    authors = []
    if line.settings.notify_author and regression.culprit:
        with suppress(ValueError):
            authors.append(check_address(regression.culprit.author_email))
    return audience_of(line.tracker.config, [line.branch.project.name], authors)


def tell_alert(line: StoredLine, regression: Regression) -> None:
    """Another branch that holds the commit adds no alert. Another testbed joins the same thread."""
    same_cause = select(Regression.message_id).join(Branch).filter_by(project_id=line.branch.project_id)
    same_cause = same_cause.where(
        Regression.head_id == regression.head_id, Regression.kind == regression.kind
    )
    thread = line.session.scalar(same_cause.where(Regression.message_id.is_not(None)).order_by(Regression.id))
    alert = alert_of(line.tracker, line.session, regression)
    email = alert_email(alert, in_reply_to=thread)
    key = f"{cause(regression)} on {line.testbed}"
    regression.message_id = tell(line, regression, key, email, alert_notice(regression.kind, alert))
    if regression.message_id:
        regression.subject = str(email["Subject"])


def tell_recovery(line: StoredLine, regression: Regression) -> None:
    if regression.recovered_by is None or regression.message_id is None:
        return
    alert = alert_of(line.tracker, line.session, regression)
    fix = commit_card(line.settings, regression.recovered_by)
    email = recovery_email(alert, fix, regression.subject or "", regression.message_id)
    tell(line, regression, f"recovery of {regression.message_id}", email, recovery_notice(alert, fix))


def tell(
    line: StoredLine, regression: Regression, key: str, email: EmailMessage, notice: Notice
) -> str | None:
    return post_alert(
        line.session,
        line.tracker.config,
        key,
        email,
        notice,
        audience(line, regression),
        topic=cause(regression),
        project_id=line.branch.project_id,
    )


def cause(regression: Regression) -> str:
    return f"{regression.kind} at commit {regression.head_id}"
