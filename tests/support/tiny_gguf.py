"""Writes a small Llama model with seeded random weights, which a real llama.cpp can serve."""

import struct
from pathlib import Path

import numpy as np

HEADS = 2
ALIGNMENT = 32
CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message['role'] }}\n{{ message['content'] }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
SPECIAL = ["<unk>", "<s>", "</s>"]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
LETTERS = [*"▁abcdefghijklmnopqrstuvwxyz", *(f"▁{letter}" for letter in "abcdefghijklmnopqrstuvwxyz")]
VOCABULARY = SPECIAL + BYTES + LETTERS
TYPES = {str: 8, int: 4, float: 6}


def write_tiny_gguf(path: Path, seed: int = 0, width: int = 64, layers: int = 2) -> Path:
    settings = {
        "general.architecture": "llama",
        "general.file_type": 0,
        "llama.context_length": 4096,
        "llama.embedding_length": width,
        "llama.feed_forward_length": 2 * width,
        "llama.block_count": layers,
        "llama.attention.head_count": HEADS,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": VOCABULARY,
        "tokenizer.ggml.scores": [0.0] * len(VOCABULARY),
        "tokenizer.ggml.token_type": [2, 3, 3] + [6] * len(BYTES) + [1] * len(LETTERS),
        "tokenizer.chat_template": CHAT_TEMPLATE,
    }
    tensors = random_tensors(np.random.default_rng(seed), width, 2 * width, layers)
    head = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(settings))
    head += b"".join(encode(name) + typed(value) for name, value in settings.items())
    data = bytearray()
    for name, tensor in tensors.items():
        head += encode(name) + struct.pack(
            f"<I{tensor.ndim}QIQ", tensor.ndim, *tensor.shape[::-1], 0, len(data)
        )
        data += padded(tensor.astype("<f4").tobytes())
    path.write_bytes(padded(head) + data)
    return path


def random_tensors(random, width, hidden, layers):
    def matrix(rows, columns):
        return random.normal(scale=columns**-0.5, size=(rows, columns))

    output = matrix(len(VOCABULARY), width)
    # So that it only ever writes letters, never half a character.
    output[: -len(LETTERS)] = 0
    tensors = {"token_embd": matrix(len(VOCABULARY), width), "output_norm": np.ones(width), "output": output}
    for layer in range(layers):
        parts = {f"attn_{name}": matrix(width, width) for name in ("q", "k", "v", "output")}
        parts |= {"attn_norm": np.ones(width), "ffn_norm": np.ones(width), "ffn_down": matrix(width, hidden)}
        parts |= {"ffn_gate": matrix(hidden, width), "ffn_up": matrix(hidden, width)}
        tensors |= {f"blk.{layer}.{name}": tensor for name, tensor in parts.items()}
    return {f"{name}.weight": tensor for name, tensor in tensors.items()}


def typed(value):
    if not isinstance(value, list):
        return struct.pack("<I", TYPES[type(value)]) + encode(value)
    signed_or_own = 5 if isinstance(value[0], int) else TYPES[type(value[0])]
    return struct.pack("<IIQ", 9, signed_or_own, len(value)) + b"".join(map(encode, value))


def encode(value):
    if isinstance(value, str):
        return struct.pack("<Q", len(value.encode())) + value.encode()
    return struct.pack("<I" if isinstance(value, int) else "<f", value)


def padded(data):
    return data + bytes(-len(data) % ALIGNMENT)
