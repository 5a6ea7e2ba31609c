"""The dimensions of a Llama model: read from its `config.json`, or one of the random presets."""

from dataclasses import dataclass, field
from typing import Any

from .errors import StartError

ROPE_TYPES = ("default", "linear", "llama3")
REQUIRED = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "vocab_size")


@dataclass(frozen=True)
class Shape:
    layers: int
    hidden: int
    intermediate: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    context: int
    norm_epsilon: float = 1e-5
    rope_theta: float = 10_000.0
    rope_type: str = "default"
    rope_scaling: dict[str, float] = field(default_factory=dict)


PRESETS = {
    "random-tiny": Shape(
        layers=2,
        hidden=64,
        intermediate=128,
        heads=4,
        kv_heads=2,
        head_size=32,
        vocabulary=384,
        context=16384,
    ),
    "random-small": Shape(
        layers=12,
        hidden=768,
        intermediate=2048,
        heads=12,
        kv_heads=4,
        head_size=64,
        vocabulary=384,
        context=8192,
    ),
}


def read_shape(config: dict[str, Any]) -> Shape:
    # transformers 5 writes `rope_parameters`; earlier versions wrote `rope_theta` and `rope_scaling`.
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    rope_type = rope.get("rope_type", rope.get("type", "default"))
    _refuse_unsupported(config, rope_type)
    if missing := [key for key in REQUIRED if key not in config]:
        raise StartError(f"The model's config.json has no {missing[0]}. Download it again.")
    heads = config["num_attention_heads"]
    return Shape(
        layers=config["num_hidden_layers"],
        hidden=config["hidden_size"],
        intermediate=config["intermediate_size"],
        heads=heads,
        kv_heads=config.get("num_key_value_heads") or heads,
        head_size=config.get("head_dim") or config["hidden_size"] // heads,
        vocabulary=config["vocab_size"],
        context=config.get("max_position_embeddings", 2048),
        norm_epsilon=config.get("rms_norm_eps", 1e-6),
        rope_theta=rope.get("rope_theta", config.get("rope_theta", 10_000.0)),
        rope_type=rope_type,
        rope_scaling=rope,
    )


def _refuse_unsupported(config: dict[str, Any], rope_type: str) -> None:
    unsupported = {
        f"the architecture {config.get('model_type')}": config.get("model_type") != "llama",
        f"{rope_type} rope scaling": rope_type not in ROPE_TYPES,
        f"the activation {config.get('hidden_act')}": config.get("hidden_act", "silu") != "silu",
        "bias terms": config.get("attention_bias") or config.get("mlp_bias"),
        "quantised weights": config.get("quantization_config"),
    }
    for feature, present in unsupported.items():
        if present:
            raise StartError(
                f"This model has {feature}, which the engine does not run. "
                "Use a plain Llama model, such as HuggingFaceTB/SmolLM2-135M-Instruct."
            )
