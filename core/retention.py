"""The `[retention]` table. Measurements have no setting here, since they are never deleted."""

from typing import Annotated

from pydantic import Field

from core.settings import Seconds, Settings

CENTURY_S = 100 * 365 * 86400


class Retention(Settings):
    logs: Annotated[Seconds, Field(gt=0, le=CENTURY_S)] | None = None
    """How long the logs of builds and engines are kept. By default, for ever."""
