"""Choosing a run's conversations from a data set, without holding the file in memory."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from random import Random

from core.errors import InputError
from core.lengths import draw
from core.workload import DEFAULT_TOKENS, Workload
from runners.workloads.conversations import Conversation, Request, within_limits
from runners.workloads.datasets import read_entries
from runners.workloads.entries import Entry
from runners.workloads.tokenizers import Tokenizer

TAG_TOKENS = 4
BLOCK_CHARACTERS = 4_000_000
KEPT_CHARACTERS = 16_000_000
REQUESTS_FOR_A_DURATION = 1000


@dataclass(frozen=True)
class Selection:
    conversations: list[Conversation]
    digest: str
    """Of the chosen prompts, so a file that is moved or saved in another encoding stays comparable."""
    warnings: list[str]


def select(workload: Workload, tokenizer: Tokenizer) -> Selection:
    path = Path(workload.dataset or "").expanduser()
    wanted = workload.request_limit or REQUESTS_FOR_A_DURATION
    lengths = Random(f"{workload.seed}/lengths")
    chosen: list[Conversation] = []
    digest, seen, requests, characters = sha256(), 0, 0, 0
    for entry in _shuffled(read_entries(path, workload.turns), Random(f"{workload.seed}/order")):
        seen += 1
        if turns := _fit(entry, workload, tokenizer, lengths):
            chosen.append(turns)
            digest.update(json.dumps([entry.context, entry.exchanges, entry.output_tokens]).encode())
            requests += len(turns)
            characters += sum(len(turn.prompt) + len(str(turn.context)) for turn in turns)
            if requests >= wanted or characters > KEPT_CHARACTERS:
                break
    if not seen:
        raise InputError(f"{path} holds no prompts.")
    if not chosen:
        raise InputError(
            f"None of the {seen:,} prompts in {path} fits within max_prompt_tokens and max_context. "
            "Raise those."
        )
    warnings = []
    if workload.request_limit and requests < wanted:
        warnings.append(
            f"{requests:,} prompt{'s' * (requests > 1)} of the data set served for {wanted:,} requests, "
            "with new leading words on each pass."
        )
    return Selection(chosen, digest.hexdigest()[:16], warnings)


def _shuffled(entries: Iterator[Entry], random: Random) -> Iterator[Entry]:
    """A block at a time, so that a short run on a huge file starts at once."""
    while True:
        block, characters = [], 0
        for entry in entries:
            block.append(entry)
            characters += entry.characters
            if characters > BLOCK_CHARACTERS:
                break
        if not block:
            return
        random.shuffle(block)
        yield from block


def _fit(entry: Entry, workload: Workload, tokenizer: Tokenizer, lengths: Random) -> Conversation:
    limit = min(filter(None, (workload.max_prompt_tokens, workload.max_context)), default=None)
    if limit and len(entry.exchanges[0][0].split()) > limit:
        return ()  # No token spans two words, so the tokenizer need not be asked.
    ahead = workload.prefix_tokens + sum(tokenizer.count(str(said["content"])) for said in entry.context)
    turns: list[Request] = []
    for prompt, reply in entry.exchanges:
        if workload.output_tokens:
            output_tokens = draw(workload.output_tokens, lengths)
        else:
            output_tokens = entry.output_tokens or (reply and tokenizer.count(reply)) or DEFAULT_TOKENS
        input_tokens = tokenizer.count(prompt) + (0 if turns else ahead)
        turns.append(Request(prompt, input_tokens, output_tokens, context=() if turns else entry.context))
    return within_limits(tuple(turns), workload.max_prompt_tokens, workload.max_context)
