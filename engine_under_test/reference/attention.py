"""Grouped-query attention over a batch that mixes decoding sequences with new prompts."""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from .batch import Batch


def attend(query: Tensor, key: Tensor, value: Tensor, cache: tuple[Tensor, Tensor], batch: Batch) -> Tensor:
    """Inputs are tokens × heads × head size. The new keys and values are stored in the cache."""
    keys, values = cache
    keys[batch.slots, :, batch.positions] = key
    values[batch.slots, :, batch.positions] = value
    parts = [_attend_to_cache(query[: batch.decoding], keys, values, batch.visible)] if batch.decoding else []
    parts += [_attend_within_prompt(query[span], key[span], value[span]) for span in batch.prompts]
    return torch.cat(parts)


def _attend_to_cache(query: Tensor, keys: Tensor, values: Tensor, visible: Tensor) -> Tensor:
    count, length = len(query), visible.shape[-1]
    keys, values = keys[:count, :, :length], values[:count, :, :length]
    # Heads that share a KV head go in as its rows of queries, so the cache is read once and never repeated.
    grouped = query.view(count, keys.shape[1], -1, query.shape[-1])
    return scaled_dot_product_attention(grouped, keys, values, attn_mask=visible).flatten(1)


def _attend_within_prompt(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    group = query.shape[1] // key.shape[1]
    key, value = key.repeat_interleave(group, dim=1), value.repeat_interleave(group, dim=1)
    query, key, value = (part.transpose(0, 1).unsqueeze(0) for part in (query, key, value))
    return scaled_dot_product_attention(query, key, value, is_causal=True)[0].transpose(0, 1).flatten(1)
