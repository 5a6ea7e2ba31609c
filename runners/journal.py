"""What a local command measures goes to disk launch by launch, logs included, so that nothing is lost."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from tempfile import NamedTemporaryFile

from core.jobs import Arm, Job, Launch


def first_line(arms: Sequence[Arm], **more: str) -> str:
    """By which `paceline import` knows a journal, and what each arm's number stands for."""
    described = [arm.model_dump(include={"name", "commit", "version"}) for arm in arms]
    return json.dumps({"journal": 1, **more, "arms": described}) + "\n"


class Journal:
    """JSON lines: the experiment, then each launch."""

    def __init__(self, home: Path, job: Job) -> None:
        folder = home / "journal"
        folder.mkdir(parents=True, exist_ok=True)
        prefix = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-"
        with NamedTemporaryFile("w", dir=folder, prefix=prefix, suffix=".jsonl", delete=False) as file:
            file.write(first_line(job.arms, project=job.project))
        self.path = Path(file.name)

    def add(self, launch: Launch) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            print(launch.model_dump_json(), file=file)
