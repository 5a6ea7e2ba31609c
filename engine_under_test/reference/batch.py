"""The input of one forward pass: a token of each decoding sequence, then whole new prompts, in one row."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .sequence import Sequence


@dataclass(frozen=True)
class Batch:
    tokens: Tensor
    positions: Tensor
    slots: Tensor
    """Each token's slot in the KV cache."""
    last: Tensor
    """The index of each sequence's last token."""
    decoding: int
    visible: Tensor
    """For each decoding sequence, which cached positions are its own."""
    prompts: list[slice]


def build_batch(sequences: list[Sequence], device: torch.device) -> Batch:
    """A sequence's slot is its index. Those that decode come before those that bring a prompt."""
    tokens: list[int] = []
    positions: list[int] = []
    slots: list[int] = []
    last: list[int] = []
    prompts: list[slice] = []
    for slot, sequence in enumerate(sequences):
        new = sequence.output[-1:] or sequence.prompt
        if not sequence.output:
            prompts.append(slice(len(tokens), len(tokens) + len(new)))
        tokens += new
        positions += range(sequence.length - len(new), sequence.length)
        slots += [slot] * len(new)
        last.append(len(tokens) - 1)
    decoding = len(sequences) - len(prompts)
    columns = torch.tensor([tokens, positions, slots], device=device)
    cached = torch.arange(max(positions[:decoding], default=0) + 1, device=device)
    return Batch(
        tokens=columns[0],
        positions=columns[1],
        slots=columns[2],
        last=torch.tensor(last, device=device),
        decoding=decoding,
        visible=cached <= columns[1, :decoding, None, None, None],
        prompts=prompts,
    )
