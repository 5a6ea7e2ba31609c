"""What a local command measures goes to disk launch by launch, logs included, so that nothing is lost."""

import json
from datetime import UTC, datetime
from pathlib import Path
from tempfile import NamedTemporaryFile

from core.jobs import Job, Launch


class Journal:
    """JSON lines: the experiment, then each launch."""

    def __init__(self, home: Path, job: Job) -> None:
        folder = home / "journal"
        folder.mkdir(parents=True, exist_ok=True)
        arms = [arm.model_dump(include={"commit", "version"}) for arm in job.arms]
        prefix = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-"
        with NamedTemporaryFile("w", dir=folder, prefix=prefix, suffix=".jsonl", delete=False) as file:
            print(json.dumps({"journal": 1, "project": job.project, "arms": arms}), file=file)
        self.path = Path(file.name)

    def add(self, launch: Launch) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            print(launch.model_dump_json(), file=file)
