"""What load to send: its shape, its prompts and its limits."""

from pydantic import PositiveInt

from core.settings import Settings


class Workload(Settings):
    input_tokens: PositiveInt = 128
    output_tokens: PositiveInt = 128
    concurrency: PositiveInt | None = None
    requests: PositiveInt | None = None
