"""Chooses the next token of every sequence in a batch: greedy, or with temperature, top-k and top-p."""

import torch
from torch import Tensor

from .sequence import Sequence


def sample(logits: Tensor, sequences: list[Sequence], eos: list[int]) -> list[int]:
    """`logits` has a row for each sequence. Greedy and sampled sequences may share a batch."""
    too_short = [row for row, each in enumerate(sequences) if len(each.output) < each.params.min_tokens]
    if too_short:
        for token in eos:
            logits[too_short, token] = -torch.inf
    chosen = logits.argmax(dim=-1)
    if sampled := [row for row, each in enumerate(sequences) if not each.params.greedy]:
        chosen[sampled] = _draw(logits[sampled], [sequences[row] for row in sampled])
    return chosen.tolist()


def _draw(logits: Tensor, sequences: list[Sequence]) -> Tensor:
    """Each sequence brings its own random number, so a seed gives the same tokens in any batch."""
    vocabulary = logits.shape[-1]
    settings = [
        (
            each.params.temperature,
            each.params.top_p,
            min(each.params.top_k, vocabulary) if each.params.top_k > 0 else vocabulary,
            each.random.random(),
        )
        for each in sequences
    ]
    temperature, top_p, top_k, luck = logits.new_tensor(settings).T.unsqueeze(-1)
    ranked, tokens = (logits / temperature).sort(dim=-1, descending=True)
    ranked.masked_fill_(torch.arange(vocabulary, device=logits.device) >= top_k, -torch.inf)
    cumulative = ranked.softmax(dim=-1).cumsum(dim=-1)
    # The nucleus ends with the first token at which the mass reaches top_p.
    nucleus = cumulative.gather(1, torch.searchsorted(cumulative, top_p * cumulative[:, -1:]))
    return torch.gather(tokens, 1, torch.searchsorted(cumulative, luck * nucleus)).squeeze(1)
