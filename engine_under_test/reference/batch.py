"""The input of one forward pass, in one row: a token of each decoding sequence, then new prompts."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .sequence import Sequence


@dataclass(frozen=True)
class Prompt:
    span: slice
    """Its tokens in the batch."""
    slot: int
    positions: range


@dataclass(frozen=True)
class Batch:
    tokens: Tensor
    positions: Tensor
    slots: Tensor
    """Each token's slot in the KV cache."""
    last: Tensor
    """The index of each sequence's last token, unless its prompt goes on in the next step."""
    decoding: int
    visible: Tensor
    """For each decoding sequence, which cached positions are its own."""
    prompts: list[Prompt]


def build_batch(sequences: list[Sequence], device: torch.device) -> Batch:
    """A sequence's slot is its index. Those that decode come before those that bring a prompt."""
    tokens: list[int] = []
    positions: list[int] = []
    slots: list[int] = []
    last: list[int] = []
    prompts: list[Prompt] = []
    for slot, sequence in enumerate(sequences):
        length = sequence.length
        new = range(length - 1, length) if sequence.output else sequence.reading
        if not sequence.output:
            prompts.append(Prompt(slice(len(tokens), len(tokens) + len(new)), slot, new))
        tokens += sequence.output[-1:] or sequence.prompt[new.start : new.stop]
        positions += new
        slots += [slot] * len(new)
        if new.stop == length:
            last.append(len(tokens) - 1)
    decoding = len(sequences) - len(prompts)
    columns = torch.tensor([tokens, positions, slots], device=device)
    cached = torch.arange(max(positions[:decoding], default=0) + 1, device=device)
    return Batch(
        tokens=columns[0],
        positions=columns[1],
        slots=columns[2],
        last=torch.tensor(last, device=device, dtype=torch.long),
        decoding=decoding,
        visible=cached <= columns[1, :decoding, None, None, None],
        prompts=prompts,
    )
