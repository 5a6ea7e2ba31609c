"""Decides whether a pull request may run. This is the only way in which one's code reaches the mirror."""

import logging

from sqlalchemy.orm import Session

from core.errors import PacelineError
from reports import pull_requests as words
from tracker.context import Tracker, lock_project
from tracker.forges.calls import Request
from tracker.forges.comments import request_listed
from tracker.forges.github_api import GitHubApi
from tracker.forges.pull_requests import Proposal, show_comment, start_comparison
from tracker.history.git import GitError
from tracker.history.mirror import Mirror
from tracker.history.remote import Remote

log = logging.getLogger(__name__)


def answer_request(
    tracker: Tracker, session: Session, github: GitHubApi, project: str, request: Request, order: int
) -> None:
    """Only someone with write access gets an answer, so nobody else can make Paceline post."""
    pull = github.get(f"pulls/{request.number}")
    if not github.may_write(request.asker):
        log.info("%s may not write, so pull request %d does not run.", request.asker, request.number)
        return
    # GitHub must say the same, so that the webhook's secret alone runs nothing.
    if request_listed(github.find(f"issues/comments/{request.comment_id}")) != request:
        log.info("The request on pull request %d has since been edited or deleted.", request.number)
        return
    sha, head, branch = request.sha, pull["head"]["sha"], pull["base"]["ref"]
    if pull["state"] != "open":
        refusal = words.CLOSED
    elif sha is None:
        refusal = words.which_commit(head)
    elif sha != head and all(each["sha"] != sha for each in github.each(f"pulls/{request.number}/commits")):
        refusal = words.not_in_pull_request(sha)
    elif (base := fetch(tracker, project, sha, branch)) in (None, sha):
        refusal = words.no_merge_base(sha, branch)
    else:
        proposal = Proposal(request.number, order, request.asker, branch, base, sha)
        start_comparison(tracker, session, lock_project(session, project), proposal)
        return
    show_comment(session, lock_project(session, project), request.number, refusal)


def fetch(tracker: Tracker, project: str, sha: str, branch: str) -> str | None:
    remote = Remote.of(tracker.config.projects[project])
    try:
        return Mirror(tracker.mirror_path(project), tracker.stopping).fetch_proposal(remote, sha, branch)
    except GitError as error:
        raise PacelineError(f"Cannot fetch {sha[:7]} from {remote}: {error}") from None
