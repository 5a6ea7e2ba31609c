"""The Llama forward pass."""

from torch import Tensor
from torch.nn.functional import embedding, silu

from .attention import attend
from .batch import Batch
from .kv_cache import KVCache
from .quantization import linear
from .rotary import Rotary, rotate
from .shape import Shape
from .weights import Layer, Weights


class Llama:
    def __init__(self, shape: Shape, weights: Weights) -> None:
        self.shape = shape
        self.weights = weights
        self.device, self.dtype = weights.norm.device, weights.norm.dtype
        self.rotary = Rotary(shape, self.device, self.dtype)

    def forward(self, batch: Batch, cache: KVCache) -> Tensor:
        """The logits of each sequence's next token."""
        hidden = embedding(batch.tokens, self.weights.embedding)
        cos, sin = self.rotary.at(batch.positions)
        for number, layer in enumerate(self.weights.layers):
            query, key, value = self._project(hidden, layer, cos, sin)
            hidden += linear(attend(query, key, value, cache.layer(number), batch), layer.attention_output)
            hidden += self._mlp(hidden, layer)
        return linear(self._norm(hidden[batch.last], self.weights.norm), self.weights.head).float()

    def _project(
        self, hidden: Tensor, layer: Layer, cos: Tensor, sin: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        projected = linear(self._norm(hidden, layer.attention_norm), layer.query_key_value)
        heads = projected.view(len(hidden), -1, self.shape.head_size)
        rotated = rotate(heads[:, : -self.shape.kv_heads], cos, sin)
        return (
            rotated[:, : self.shape.heads],
            rotated[:, self.shape.heads :],
            heads[:, -self.shape.kv_heads :],
        )

    def _mlp(self, hidden: Tensor, layer: Layer) -> Tensor:
        gate, up = linear(self._norm(hidden, layer.mlp_norm), layer.gate_up).chunk(2, dim=-1)
        return linear(silu(gate) * up, layer.down)

    def _norm(self, hidden: Tensor, weight: Tensor) -> Tensor:
        wide = hidden.float()
        scale = (wide.square().mean(-1, keepdim=True) + self.shape.norm_epsilon).rsqrt()
        return (wide * scale).to(self.dtype) * weight
