"""The failure that callers tell apart from the rest."""

from core.errors import PacelineError
from core.results import Run


class StallError(PacelineError):
    """The server went silent. `run` holds whatever was measured before."""

    def __init__(self, message: str, run: Run | None = None) -> None:
        super().__init__(message)
        self.run = run
