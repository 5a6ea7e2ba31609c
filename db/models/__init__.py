"""The tables. A change here needs a new revision in `migrations`."""

from db.models.access import Token
from db.models.alerts import Investigation, Message, Regression
from db.models.base import Base, Json
from db.models.history import Branch, Commit, Mirror, Position, Project, Tracking
from db.models.notes import Note
from db.models.results import Facts, Launch, Point, Run, Series
from db.models.work import Arm, Experiment, Job, Runner

__all__ = [
    "Arm",
    "Base",
    "Branch",
    "Commit",
    "Experiment",
    "Facts",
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
    "Regression",
    "Run",
    "Runner",
    "Series",
    "Token",
    "Tracking",
]
