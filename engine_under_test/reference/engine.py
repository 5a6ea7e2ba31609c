"""Continuous batching: sequences join and leave the batch between any two steps."""

from collections import deque
from random import Random
from threading import Event
from typing import NoReturn

import torch

from .arguments import EngineArgs
from .batch import build_batch
from .detokenizer import Detokenizer
from .errors import RequestError
from .kv_cache import KVCache
from .loading import load
from .sampler import sample
from .sampling_params import SamplingParams
from .sequence import Sequence

PROMPT_TOKENS_PER_STEP = 2048
"""Bounds a step's memory, and how long running replies stall. A longer prompt goes in alone."""


class Engine:
    """One thread calls `step`. Any thread may call `prepare` and `submit`."""

    def __init__(self, args: EngineArgs) -> None:
        self.args = args
        self.model, self.tokenizer = load(args)
        self.cache = KVCache(self.model.shape, self.model.device, self.model.dtype)
        self.random = Random(args.seed)
        self.waiting: deque[Sequence] = deque()
        self.running: list[Sequence] = []
        self.arrival = Event()

    def prepare(self, prompt: list[int], params: SamplingParams) -> Sequence:
        """Checks a request, so that nothing in it can fail the step that it shares with others."""
        shape = self.model.shape
        if not prompt:
            raise RequestError("The prompt is empty.")
        if not 0 <= min(prompt) <= max(prompt) < shape.vocabulary:
            raise RequestError(f"Token ids must lie between 0 and {shape.vocabulary - 1}.")
        max_tokens = params.max_tokens or max(1, params.min_tokens, shape.context - len(prompt))
        if len(prompt) + max_tokens > shape.context:
            raise RequestError(
                f"This model's maximum context length is {shape.context} tokens, but the prompt has "
                f"{len(prompt)} and the reply may have {max_tokens}. Shorten the prompt or lower max_tokens."
            )
        random = Random(self.random.getrandbits(64) if params.seed is None else params.seed)
        detokenizer = Detokenizer(self.tokenizer.decode_reply, prompt[-4:], params.stop_strings)
        return Sequence(prompt, params, max_tokens, random, detokenizer)

    def submit(self, sequence: Sequence) -> None:
        self.waiting.append(sequence)
        self.arrival.set()

    def run_forever(self) -> NoReturn:
        while True:
            self.arrival.wait()
            self.arrival.clear()
            self.run_until_idle()

    def run_until_idle(self) -> None:
        while self.waiting or self.running:
            self.step()

    @torch.inference_mode()
    def step(self) -> None:
        """Gives every running sequence one more token."""
        self._retire()
        self._admit()
        if not self.running:
            return
        self.cache.reserve(len(self.running), max(sequence.length for sequence in self.running))
        logits = self.model.forward(build_batch(self.running, self.model.device), self.cache)
        tokens = sample(logits, self.running, self.tokenizer.eos)
        for sequence, token in zip(self.running, tokens, strict=True):
            sequence.append(token, self.tokenizer.eos)

    def _retire(self) -> None:
        """The last sequence moves into each freed slot."""
        for slot in reversed(range(len(self.running))):
            if self.running[slot].done:
                last = self.running.pop()
                if slot < len(self.running):
                    self.cache.move(len(self.running), slot, last.length)
                    self.running[slot] = last

    def _admit(self) -> None:
        admitted_tokens = 0
        while self.waiting and len(self.running) < self.args.max_num_seqs:
            if admitted_tokens and admitted_tokens + self.waiting[0].length > PROMPT_TOKENS_PER_STEP:
                return
            sequence = self.waiting.popleft()
            if not sequence.done:
                self.running.append(sequence)
                admitted_tokens += sequence.length
