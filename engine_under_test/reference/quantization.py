"""Weights of 8 bits, each row with a scale of its own. Decoding reads a quarter of the bytes of float32."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .errors import StartError

KERNEL_WIDTH = 16


@dataclass(frozen=True)
class Int8Matrix:
    values: Tensor
    scales: Tensor


Matrix = Tensor | Int8Matrix


def to_int8(matrix: Tensor) -> Int8Matrix:
    if matrix.device.type != "cpu" or matrix.shape[1] % KERNEL_WIDTH:
        raise StartError(f"--quantization needs --device cpu, and sizes that divide by {KERNEL_WIDTH}.")
    wide = matrix.float()
    scales = (wide.abs().amax(dim=1).clamp(min=1e-8) / 127).bfloat16()
    return Int8Matrix((wide / scales[:, None]).round().clamp(-127, 127).to(torch.int8), scales)


def linear(rows: Tensor, matrix: Matrix) -> Tensor:
    if isinstance(matrix, Int8Matrix):
        # Torch's kernel is vectorised for bfloat16 only.
        return torch._weight_int8pack_mm(rows.bfloat16(), matrix.values, matrix.scales).to(rows.dtype)
    return torch.nn.functional.linear(rows, matrix)
