"""A small Llama inference engine in PyTorch, with an OpenAI-compatible server and an offline class.

The folder is self-contained, so a copy of it runs anywhere as `python -m reference`.
"""

from typing import TYPE_CHECKING

from .arguments import EngineArgs
from .sampling_params import SamplingParams

if TYPE_CHECKING:
    from .offline import LLM

__all__ = ["LLM", "EngineArgs", "SamplingParams"]
__version__ = "0.1.0"


def __getattr__(name: str) -> object:
    """`LLM` is imported on first use, because torch takes a second or two."""
    if name != "LLM":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .offline import LLM

    return LLM
