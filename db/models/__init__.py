"""The tables. A change here needs a new revision in `migrations`."""

from db.models.access import SignIn, Token
from db.models.alerts import Investigation, Message, Regression
from db.models.base import Base, Json
from db.models.forges import CommitStatus, PullRequest
from db.models.history import Branch, Commit, Mirror, Position, Project, Tracking
from db.models.notes import Note
from db.models.queue import Allocation, Cluster, ScheduleTurn, Share
from db.models.results import Facts, ImportedRun, Launch, Point, Run, Series
from db.models.work import Arm, Experiment, Job, Runner

__all__ = [
    "Allocation",
    "Arm",
    "Base",
    "Branch",
    "Cluster",
    "Commit",
    "CommitStatus",
    "Experiment",
    "Facts",
    "ImportedRun",
    "Investigation",
    "Job",
    "Json",
    "Launch",
    "Message",
    "Mirror",
    "Note",
    "Point",
    "Position",
    "Project",
    "PullRequest",
    "Regression",
    "Run",
    "Runner",
    "ScheduleTurn",
    "Series",
    "Share",
    "SignIn",
    "Token",
    "Tracking",
]
