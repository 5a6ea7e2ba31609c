"""What a model's KV cache holds for each token, from its configuration."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class KvShape:
    layers: int
    kv_heads: int
    head_size: int
    tensors: int = 2
    """Keys and values. Latent attention, as in DeepSeek, keeps one compressed vector for both."""

    def bytes_for(self, tokens: float, bits: int = 16) -> float:
        return self.tensors * self.layers * self.kv_heads * self.head_size * bits / 8 * tokens

    def as_counts(self) -> dict[str, int]:
        return {f"kv_cache_{name}": value for name, value in vars(self).items()}


def shape_in_counts(counts: Mapping[str, int]) -> KvShape | None:
    found = {name.removeprefix("kv_cache_"): n for name, n in counts.items() if name.startswith("kv_cache_")}
    return KvShape(**found) if found.keys() == KvShape.__dataclass_fields__.keys() else None


def shape_of(config: Mapping[str, Any]) -> KvShape | None:
    """From a Hugging Face `config.json`, or the settings of a GGUF file."""
    if isinstance(config.get("text_config"), dict):
        config = config["text_config"]
    prefix = f"{config.get('general.architecture')}."
    values = {name.removeprefix(prefix): value for name, value in config.items()}

    def first(*names: str) -> int:
        return next((n for name in names if type(n := values.get(name)) is int and n > 0), 0)

    layers = first("num_hidden_layers", "n_layer", "num_layers", "block_count")
    heads = first("num_attention_heads", "n_head", "attention.head_count")
    if not (layers and heads):
        return None
    if latent := first("kv_lora_rank", "attention.kv_lora_rank"):
        return KvShape(layers, 1, latent + first("qk_rope_head_dim", "rope.dimension_count"), tensors=1)
    kv_heads = first("num_key_value_heads", "multi_query_group_num", "attention.head_count_kv")
    if values.get("new_decoder_architecture"):
        kv_heads = first("num_kv_heads")
    width = first("hidden_size", "n_embd", "embedding_length")
    size = first("head_dim", "attention.key_length") or width // heads
    return KvShape(layers, kv_heads or (1 if values.get("multi_query") else heads), size) if size else None
