"""How sending fails. Any other `PacelineError` is an outage, and is soon tried again."""

from core.errors import PacelineError


class Throttled(PacelineError):
    """A rate limit: nothing may be sent there for a while."""

    def __init__(self, problem: str, wait_s: float) -> None:
        super().__init__(problem)
        self.wait_s = wait_s


class Refused(PacelineError):
    """The answer will stay no until someone mends a setting."""

    def __init__(self, problem: str, status: int | None = None) -> None:
        super().__init__(problem)
        self.status = status
