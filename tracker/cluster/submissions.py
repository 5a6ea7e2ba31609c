"""What a testbed's Slurm job asks for and runs, and starting one."""

import secrets
import sys
from pathlib import Path

from sqlalchemy import select

from core.cluster.allocations import PENDING, SUBMITTING, gpus_to_ask_for
from core.cluster.settings import Slurm
from core.config import Config
from core.runner_flags import runner_arguments
from db.models import Allocation, Token
from tracker.cluster import slurm
from tracker.context import Tracker
from tracker.tokens import create_token, digest

KEPT_LOGS = 200


def allocate(tracker: Tracker, testbed: str, settings: Slurm) -> Allocation:
    """If this fails or is cut short, the next look at Slurm finds the job by name, or ends the row."""
    name = f"paceline-{testbed[:40]}-{secrets.token_hex(4)}"
    prepare_logs(tracker.home)
    with tracker.database.transaction() as session:
        token = create_token(session, name, "runner")
        token_id = session.scalars(select(Token.id).filter_by(digest=digest(token))).one()
        allocation = Allocation(testbed=testbed, name=name, token_id=token_id, state=SUBMITTING)
        session.add(allocation)
    slurm_id = slurm.submit(
        submission(tracker.config, tracker.home, tracker.url, testbed, settings, name, token)
    )
    with tracker.database.transaction() as session:
        session.add(allocation)
        allocation.slurm_id, allocation.state = slurm_id, PENDING
    return allocation


def try_out(config: Config, home: Path, testbed: str, settings: Slurm) -> None:
    """Raises what sbatch would say, and submits nothing."""
    slurm.submit(submission(config, home, "", testbed, settings, "paceline-check", ""), test_only=True)


def submission(
    config: Config, home: Path, url: str, testbed: str, settings: Slurm, name: str, token: str
) -> slurm.Submission:
    projects = (project for project in config.projects.values() if testbed in project.testbeds)
    cases = (case for project in projects for case in project.cases_on(testbed).values())
    command = [
        *(settings.command or [sys.executable, "-P", "-m", "paceline"]),
        *runner_arguments(settings.server or url, testbed, settings.runner),
        *("--slurm", str(settings.gpus), str(settings.time_limit), str(settings.linger)),
    ]
    # Beside the tracker's own files, not among them.
    variables = {"PACELINE_TOKEN": token, "PACELINE_HOME": str(home / "cluster")}
    return slurm.Submission(
        name, settings, gpus_to_ask_for(settings, cases), command, variables, log_of(home, name)
    )


def log_of(home: Path, name: str) -> Path:
    return home / "cluster" / "logs" / f"{name}.log"


def prepare_logs(home: Path) -> None:
    folder = log_of(home, "").parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for old in sorted(folder.glob("*.log"), key=lambda path: path.stat().st_mtime)[:-KEPT_LOGS]:
            old.unlink()
    except FileNotFoundError:
        pass  # Another testbed's tracker has just removed one.
    except OSError as error:
        raise slurm.SlurmError(f"Cannot keep logs in {folder}: {error.strerror}.") from None
