"""What is mailed and to whom: one email for each cause that still stands, and a reply when it ends."""

from sqlalchemy import exists, select

from core.config import check_address
from db.models import Branch, Message, Regression
from reports.email.compose import alert_email, recovery_email
from tracker.alerts.dossier import alert_of, commit_card
from tracker.alerts.line import StoredLine
from tracker.alerts.records import SETTLED
from tracker.alerts.recoveries import may_be_recovering
from tracker.notify.outbox import post_email


def announce(line: StoredLine) -> None:
    for regression in line.regressions(~Regression.announced, Regression.state.in_(SETTLED)):
        if regression.kind == "regression" and may_be_recovering(line, regression):
            continue
        regression.announced = True
        if deserves_mail(line, regression):
            mail_alert(line, regression)
    replied = exists().where(Message.key == "recovery of " + Regression.message_id)
    for regression in line.regressions(
        Regression.state == "recovered", Regression.message_id.is_not(None), ~replied
    ):
        if regression.triage != "dismissed":
            mail_recovery(line, regression)


def deserves_mail(line: StoredLine, regression: Regression) -> bool:
    if regression.triage or not recipients(line, regression):
        return False
    if regression.kind != "improvement":
        return True
    is_fix = line.regressions(
        Regression.recovered_by_id == regression.head_id, Regression.message_id.is_not(None)
    )
    return line.settings.notify_improvements and not is_fix


def recipients(line: StoredLine, regression: Regression) -> list[str]:
    if not (line.settings.notify_author and regression.culprit):
        return line.settings.notify
    try:
        return [*line.settings.notify, check_address(regression.culprit.author_email)]
    except ValueError:
        return line.settings.notify


def mail_alert(line: StoredLine, regression: Regression) -> None:
    """Another branch that holds the commit adds no mail. Another testbed joins the same thread."""
    same_cause = select(Regression.message_id).join(Branch).filter_by(project_id=line.branch.project_id)
    same_cause = same_cause.where(
        Regression.head_id == regression.head_id, Regression.kind == regression.kind
    )
    thread = line.session.scalar(same_cause.where(Regression.message_id.is_not(None)).order_by(Regression.id))
    email = alert_email(alert_of(line.tracker, line.session, regression), in_reply_to=thread)
    key = f"{regression.kind} at commit {regression.head_id} on {line.testbed}"
    to = recipients(line, regression)
    regression.message_id = post_email(
        line.session, line.tracker.config, key, email, to, line.branch.project_id
    )
    if regression.message_id:
        regression.subject = str(email["Subject"])


def mail_recovery(line: StoredLine, regression: Regression) -> None:
    if regression.recovered_by is None or regression.message_id is None:
        return
    fix = commit_card(line.settings, regression.recovered_by)
    email = recovery_email(
        alert_of(line.tracker, line.session, regression), fix, regression.subject or "", regression.message_id
    )
    key = f"recovery of {regression.message_id}"
    post_email(
        line.session, line.tracker.config, key, email, recipients(line, regression), line.branch.project_id
    )
