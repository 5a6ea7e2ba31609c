"""The keys and values of every running sequence, one slot each."""

import torch
from torch import Tensor

from .shape import Shape

GROWTH_TOKENS = 256


class KVCache:
    """Running sequences fill the first slots with no hole, so that a batch is a view and never a copy."""

    def __init__(self, shape: Shape, device: torch.device, dtype: torch.dtype) -> None:
        size = (shape.layers, 2, 0, shape.kv_heads, 0, shape.head_size)
        self.store = torch.zeros(size, device=device, dtype=dtype)

    def layer(self, number: int) -> tuple[Tensor, Tensor]:
        """Keys and values, each of size slots × KV heads × tokens × head size."""
        return self.store[number, 0], self.store[number, 1]

    def slot(self, number: int) -> Tensor:
        """Of size layers × 2 × KV heads × tokens × head size."""
        return self.store[:, :, number]

    def reserve(self, slots: int, tokens: int) -> None:
        """Memory follows the load: a full context for every slot would take gigabytes that stay unused."""
        layers, _, had_slots, heads, had_tokens, head_size = self.store.shape
        if slots <= had_slots and tokens <= had_tokens:
            return
        slots = max(had_slots, 1 << (slots - 1).bit_length())
        tokens = max(had_tokens, -(-tokens // GROWTH_TOKENS) * GROWTH_TOKENS)
        # Zeros, because a masked NaN would still spoil the weighted sum.
        grown = self.store.new_zeros((layers, 2, slots, heads, tokens, head_size))
        grown[:, :, :had_slots, :, :had_tokens] = self.store
        self.store = grown

    def move(self, source: int, target: int, tokens: int) -> None:
        self.store[:, :, target, :, :tokens] = self.store[:, :, source, :, :tokens]
