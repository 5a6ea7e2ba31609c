"""Makes the calls to GitHub that wait in the outbox. Each is safe to repeat."""

from sqlalchemy.orm import Session

from core.pull_requests import MARK
from db.models import Message
from tracker.context import Tracker
from tracker.forges.calls import CALL, Comment, Request, Status
from tracker.forges.github_api import GitHubApi
from tracker.forges.requests import answer_request


def send_to_github(project: str, tracker: Tracker, session: Session, message: Message) -> None:
    github = GitHubApi(tracker.config.projects[project])
    match CALL.validate_json(message.body):
        case Status() as status:
            github.send("POST", f"statuses/{status.sha}", status.model_dump(exclude={"call", "sha"}))
        case Comment() as comment:
            write_comment(github, project, comment)
        case Request() as request:
            answer_request(tracker, session, github, project, request, message.id)


def write_comment(github: GitHubApi, project: str, comment: Comment) -> None:
    """The comment is looked for each time, so no crash can lose track of it. Anyone can copy the mark."""
    mark, login = f"{MARK} {project} -->", github.own_login()
    document, comments = {"body": f"{mark}\n{comment.text}"}, f"issues/{comment.number}/comments"
    for other in github.each(comments):
        if (other["user"] or {}).get("login") == login and (other["body"] or "").startswith(mark):
            github.send("PATCH", f"issues/comments/{other['id']}", document)
            return
    github.send("POST", comments, document)
