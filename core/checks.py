"""The settings that check what an engine answers, beside how fast."""

from core.settings import Settings


class Checks(Settings):
    pass
