"""Finds a model's configuration on this machine. Nothing is downloaded."""

import json
from pathlib import Path

from core.capacity.kv_cache import KvShape, shape_of
from core.text import decode
from runners.builds import gguf

CONFIG = "config.json"


def read_shape(model: str | None) -> KvShape | None:
    """`model` is a `config.json`, its folder, a GGUF file, or a name in the Hugging Face cache."""
    if not model:
        return None
    try:
        path = Path(model).expanduser()
        path = path / CONFIG if path.is_dir() else path if path.is_file() else _cached(model)
        config = gguf.read_settings(path) if path.suffix == ".gguf" else json.loads(decode(path.read_bytes()))
    except (OSError, ValueError):
        return None
    return shape_of(config) if isinstance(config, dict) else None


def _cached(name: str) -> Path:
    from huggingface_hub import try_to_load_from_cache

    found = try_to_load_from_cache(name, CONFIG)
    if not isinstance(found, str):
        raise FileNotFoundError(name)
    return Path(found)
