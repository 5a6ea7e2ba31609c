"""What the runners measured, written down apart from anything that Paceline stores."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

Values = dict[str, float]


@dataclass(frozen=True)
class Attempt:
    job: int
    started_s: float
    launches: dict[str, Values]
    """By log, which is the commit's sha and a random word."""
    spooled: bool
    """From here on it must survive anything. An attempt is written down before that, and again after."""


def commit_in(log: str) -> str:
    return log.partition(" ")[0]


def write(path: Path, attempt: Attempt) -> None:
    """In one call to the kernel, which `kill -9` cannot tear."""
    with path.open("ab", buffering=0) as file:
        file.write(f"{json.dumps(asdict(attempt))}\n".encode())


class Ledger:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._read_bytes = 0
        self._attempts: dict[tuple[int, float], Attempt] = {}
        path.touch()

    def attempts(self) -> list[Attempt]:
        with self.path.open("rb") as file:
            file.seek(self._read_bytes)
            for line in filter(lambda line: line.endswith(b"\n"), file.read().splitlines(keepends=True)):
                attempt = Attempt(**json.loads(line))
                self._attempts[attempt.job, attempt.started_s] = attempt
                self._read_bytes += len(line)
        return list(self._attempts.values())

    def commits(self) -> set[str]:
        return {commit_in(log) for attempt in self.attempts() for log in attempt.launches}
