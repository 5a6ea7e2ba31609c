"""Grouped-query attention over a batch that mixes decoding sequences with new prompts."""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from .batch import Batch, Prompt

FP8_LIMIT = torch.finfo(torch.float8_e4m3fn).max


def attend(query: Tensor, key: Tensor, value: Tensor, cache: tuple[Tensor, Tensor], batch: Batch) -> Tensor:
    """Inputs are tokens × heads × head size. The new keys and values are stored in the cache."""
    keys, values = cache
    narrow = keys.dtype != key.dtype
    keys[batch.slots, :, batch.positions] = _to_fp8(key) if narrow else key
    values[batch.slots, :, batch.positions] = _to_fp8(value) if narrow else value
    parts = [_attend_to_cache(query[: batch.decoding], keys, values, batch.visible)] if batch.decoding else []
    for prompt in batch.prompts:
        span = prompt.span
        if prompt.positions.start:
            parts.append(_attend_after_prefix(query[span], keys, values, prompt))
        else:
            parts.append(_attend_within_prompt(query[span], key[span], value[span]))
    return torch.cat(parts)


def _to_fp8(tensor: Tensor) -> Tensor:
    """The format has no infinity, so a larger value would become NaN."""
    return tensor.clamp(-FP8_LIMIT, FP8_LIMIT).to(torch.float8_e4m3fn)


def _attend_to_cache(query: Tensor, keys: Tensor, values: Tensor, visible: Tensor) -> Tensor:
    count, length = len(query), visible.shape[-1]
    keys, values = keys[:count, :, :length], values[:count, :, :length]
    if keys.dtype != query.dtype:
        keys, values = keys.to(query.dtype), values.to(query.dtype)
    # Heads that share a KV head go in as its rows of queries, so the cache is read once and never repeated.
    grouped = query.view(count, keys.shape[1], -1, query.shape[-1])
    return scaled_dot_product_attention(grouped, keys, values, attn_mask=visible).flatten(1)


def _attend_after_prefix(query: Tensor, keys: Tensor, values: Tensor, prompt: Prompt) -> Tensor:
    """The prompt's beginning is in the cache, from an earlier step or an earlier request."""
    start, stop = prompt.positions.start, prompt.positions.stop
    keys, values = (part[None, prompt.slot, :, :stop].to(query.dtype) for part in (keys, values))
    visible = query.new_ones((stop - start, stop), dtype=torch.bool).tril(start)
    mixed = scaled_dot_product_attention(query.transpose(0, 1)[None], keys, values, visible, enable_gqa=True)
    return mixed[0].transpose(0, 1).flatten(1)


def _attend_within_prompt(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    group = query.shape[1] // key.shape[1]
    key, value = key.repeat_interleave(group, dim=1), value.repeat_interleave(group, dim=1)
    query, key, value = (part.transpose(0, 1).unsqueeze(0) for part in (query, key, value))
    return scaled_dot_product_attention(query, key, value, is_causal=True)[0].transpose(0, 1).flatten(1)
