"""Why an arm could not be prepared, sorted by who is to blame. Each message is one line."""

from core.errors import PacelineError


class CheckoutError(PacelineError):
    """The commit could not be fetched."""


class BuildError(PacelineError):
    """The commit, or the ready-made engine, does not build or install."""


class NotPublished(PacelineError):
    """The ready-made engine for this commit or release is not there yet."""


class RunnerUnfit(PacelineError):
    """This machine lacks something: a tool, a secret, disk space, the network or the weights."""
