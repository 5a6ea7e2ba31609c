"""Rotary position embeddings."""

import math

import torch
from torch import Tensor

from .shape import Shape


class Rotary:
    """Cosines and sines for every position, computed once."""

    def __init__(self, shape: Shape, device: torch.device, dtype: torch.dtype) -> None:
        angles = torch.outer(torch.arange(shape.context, dtype=torch.float32), frequencies(shape))
        cos, sin = angles.cos(), angles.sin()
        self.cos = torch.cat([cos, cos], dim=-1).unsqueeze(1).to(device, dtype)
        self.sin = torch.cat([-sin, sin], dim=-1).unsqueeze(1).to(device, dtype)

    def at(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        return self.cos[positions], self.sin[positions]


def rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Hugging Face's layout pairs each value with the one half a head away."""
    return heads * cos + heads.roll(heads.shape[-1] // 2, dims=-1) * sin


def frequencies(shape: Shape) -> Tensor:
    plain = torch.pow(shape.rope_theta, torch.arange(0, shape.head_size, 2) / shape.head_size).reciprocal()
    if shape.rope_type == "default":
        return plain
    scaling = shape.rope_scaling
    stretched = plain / scaling["factor"]
    if shape.rope_type == "linear":
        return stretched
    # Llama 3 keeps the fast rotations, stretches the slow ones, and blends those in between.
    turns = plain * scaling["original_max_position_embeddings"] / (2 * math.pi)
    low, high = scaling["low_freq_factor"], scaling["high_freq_factor"]
    return torch.lerp(stretched, plain, ((turns - low) / (high - low)).clamp(0, 1))
