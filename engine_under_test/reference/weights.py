"""A model's tensors, read from safetensors files or drawn from a fixed seed."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from .errors import StartError
from .quantization import Matrix, to_int8
from .shape import Shape

Source = Callable[[str, tuple[int, ...]], Tensor]
"""Gives the tensor with a Hugging Face name and a size."""


@dataclass(frozen=True)
class Layer:
    attention_norm: Tensor
    query_key_value: Matrix
    attention_output: Matrix
    mlp_norm: Tensor
    gate_up: Matrix
    down: Matrix


@dataclass(frozen=True)
class Weights:
    embedding: Tensor
    layers: list[Layer]
    norm: Tensor
    head: Tensor


def assemble(
    source: Source, shape: Shape, tied: bool, device: torch.device, dtype: torch.dtype, int8: bool
) -> Weights:
    """Projections that share an input are stacked, so that each costs one matrix product."""
    hidden, inner = shape.hidden, shape.intermediate
    queries, keys = shape.heads * shape.head_size, shape.kv_heads * shape.head_size

    def take(name: str, *size: int) -> Tensor:
        return source(f"{name}.weight", size).to(device, dtype)

    def matrix(*parts: Tensor) -> Matrix:
        stacked = torch.cat(parts) if len(parts) > 1 else parts[0]
        return to_int8(stacked) if int8 else stacked

    def layer(name: str) -> Layer:
        projections = (("q", queries), ("k", keys), ("v", keys))
        return Layer(
            attention_norm=take(f"{name}.input_layernorm", hidden),
            query_key_value=matrix(*(take(f"{name}.self_attn.{p}_proj", n, hidden) for p, n in projections)),
            attention_output=matrix(take(f"{name}.self_attn.o_proj", hidden, queries)),
            mlp_norm=take(f"{name}.post_attention_layernorm", hidden),
            gate_up=matrix(*(take(f"{name}.mlp.{p}_proj", inner, hidden) for p in ("gate", "up"))),
            down=matrix(take(f"{name}.mlp.down_proj", hidden, inner)),
        )

    embedding = take("model.embed_tokens", shape.vocabulary, hidden)
    return Weights(
        embedding=embedding,
        layers=[layer(f"model.layers.{number}") for number in range(shape.layers)],
        norm=take("model.norm", hidden),
        head=embedding if tied else take("lm_head", shape.vocabulary, hidden),
    )


def random_source() -> Source:
    generator = torch.Generator().manual_seed(0)

    def draw(_name: str, size: tuple[int, ...]) -> Tensor:
        if len(size) == 1:
            return torch.ones(size)
        return torch.empty(size).normal_(std=size[1] ** -0.5, generator=generator)

    return draw


def safetensors_source(folder: Path) -> Source:
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    tensors: dict[str, Tensor] = {}
    for path in sorted(folder.glob("model*.safetensors")):
        try:
            tensors |= load_file(path)
        except SafetensorError as error:
            raise StartError(f"{path} is damaged ({error}). Download it again.") from error

    def read(name: str, size: tuple[int, ...]) -> Tensor:
        if name not in tensors or tensors[name].shape != size:
            raise StartError(
                f"{folder} has no tensor {name} of size {size}. "
                "Check that it holds every model*.safetensors file that belongs to its config.json."
            )
        return tensors.pop(name)

    return read
