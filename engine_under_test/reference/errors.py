"""Mistakes of the engine's user. Anything else is a bug, and ends the process."""


class StartError(Exception):
    """The engine cannot start with this model or these flags."""


class RequestError(ValueError):
    """A request cannot be served. The server answers it with status 400."""
