"""The settings that check what an engine answers, beside how fast."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt

from core.settings import Settings


class Checks(Settings):
    greedy_prompts: Annotated[int, Field(ge=0, le=8)] = 3
    """How many fixed prompts each launch answers, one at a time."""
    questions: NonNegativeInt | None = None
    """How many questions with known answers make the quality score. By default, all of them."""
    questions_file: Path | None = None
    """The user's own questions, in place of the built-in ones."""
    answer_tokens: PositiveInt = 24
