"""Generates a batch with no server, through the same calls as vLLM's `LLM` class."""

from collections.abc import Sequence as Many
from dataclasses import dataclass
from typing import Any

from .arguments import EngineArgs
from .chat_template import Message
from .engine import Engine
from .errors import RequestError
from .sampling_params import SamplingParams
from .sequence import FinishReason, Sequence
from .tokenizer import Tokenizer

Prompt = str | dict[str, list[int]]
"""Text, or `{"prompt_token_ids": [...]}`."""
Params = SamplingParams | Many[SamplingParams] | None


@dataclass(frozen=True)
class CompletionOutput:
    text: str
    token_ids: list[int]
    finish_reason: FinishReason | None


@dataclass(frozen=True)
class RequestOutput:
    prompt_token_ids: list[int]
    outputs: list[CompletionOutput]


class LLM:
    """`use_tqdm` is accepted so that one script drives either engine. There is no progress bar."""

    def __init__(self, model: str, **settings: Any) -> None:
        self.engine = Engine(EngineArgs(model, **settings))

    def get_tokenizer(self) -> Tokenizer:
        return self.engine.tokenizer

    def generate(
        self, prompts: Prompt | Many[Prompt], sampling_params: Params = None, *, use_tqdm: bool = False
    ) -> list[RequestOutput]:
        """The outputs are in the order of the prompts."""
        if isinstance(prompts, str | dict):
            prompts = [prompts]
        params = SamplingParams() if sampling_params is None else sampling_params
        if isinstance(params, SamplingParams):
            params = [params] * len(prompts)
        if len(params) != len(prompts):
            raise RequestError(f"There are {len(prompts)} prompts but {len(params)} sampling settings.")
        sequences = list(map(self.engine.prepare, map(self._tokens, prompts), params))
        for sequence in sequences:
            self.engine.submit(sequence)
        self.engine.run_until_idle()
        return [_output(sequence) for sequence in sequences]

    def chat(
        self, messages: Many[list[Message]], sampling_params: Params = None, *, use_tqdm: bool = False
    ) -> list[RequestOutput]:
        """`messages` holds one conversation for each request."""
        prompts = [{"prompt_token_ids": self.engine.tokenizer.encode_chat(each)} for each in messages]
        return self.generate(prompts, sampling_params)

    def _tokens(self, prompt: Prompt) -> list[int]:
        return self.engine.tokenizer.encode(prompt) if isinstance(prompt, str) else prompt["prompt_token_ids"]


def _output(sequence: Sequence) -> RequestOutput:
    pieces = [sequence.pieces.get() for _ in range(sequence.pieces.qsize())]
    text = "".join(piece.text for piece in pieces)
    return RequestOutput(sequence.prompt, [CompletionOutput(text, sequence.output, pieces[-1].finish_reason)])
