"""From `--model` to a model on its device and a tokenizer."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from .arguments import EngineArgs
from .chat_template import ChatTemplate
from .errors import StartError
from .model import Llama
from .shape import PRESETS, read_shape
from .tokenizer import HuggingFaceTokenizer, Tokenizer, WordTokenizer
from .weights import assemble, random_source, safetensors_source

MODEL_FILES = ["*config.json", "tokenizer.json", "chat_template.jinja", "model*.safetensors"]


def load(args: EngineArgs) -> tuple[Llama, Tokenizer]:
    if args.threads:
        torch.set_num_threads(args.threads)
    device = _device(args.device)
    tokenizer: Tokenizer
    if args.model in PRESETS:
        shape, source, tied = PRESETS[args.model], random_source(), False
        tokenizer = WordTokenizer(shape.vocabulary)
    else:
        folder = _folder(args.model)
        config = _read_json(folder / "config.json")
        shape, tied = read_shape(config), config.get("tie_word_embeddings", False)
        source, tokenizer = safetensors_source(folder), _tokenizer(folder, config)
    if args.max_model_len:
        if args.max_model_len > shape.context:
            raise StartError(f"--max-model-len may be at most {shape.context} for {args.model}.")
        shape = replace(shape, context=args.max_model_len)
    weights = assemble(source, shape, tied, device, _dtype(args.dtype, device), args.quantization == "int8")
    return Llama(shape, weights), tokenizer


def _device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    present = ["cpu"]
    if name != "cpu" and torch.cuda.is_available():
        present += ["cuda", *(f"cuda:{number}" for number in range(torch.cuda.device_count()))]
    if name not in present:
        raise StartError(
            f"torch finds no device {name} here. For --device, choose from: {', '.join(present)}."
        )
    return torch.device(name)


def _dtype(name: str, device: torch.device) -> torch.dtype:
    if name != "auto":
        return {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}[name]
    if device.type == "cpu":
        return torch.float32
    return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16


def _folder(model: str) -> Path:
    folder = Path(model).expanduser()
    if not folder.is_dir():
        folder = _download(model)
    if not (folder / "config.json").exists():
        raise StartError(f"{folder} has no config.json. Give the folder of a Hugging Face model.")
    return folder


def _download(model: str) -> Path:
    advice = f"For --model, give a folder, a Hugging Face name (owner/model), or {' or '.join(PRESETS)}."
    if model.count("/") != 1 or model.startswith(("/", ".", "~")):
        raise StartError(f"There is no folder {model}. {advice}")
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(model, allow_patterns=MODEL_FILES))
    except Exception as error:  # The hub's errors share no base class across its versions.
        raise StartError(f"Cannot download {model}: {' '.join(str(error).split())} {advice}") from error


def _tokenizer(folder: Path, config: dict[str, Any]) -> Tokenizer:
    eos = _read_json(folder / "generation_config.json").get("eos_token_id", config.get("eos_token_id"))
    template = ChatTemplate(folder, _read_json(folder / "tokenizer_config.json"))
    return HuggingFaceTokenizer(folder, template, [eos] if isinstance(eos, int) else eos or [])


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except ValueError as error:
        raise StartError(f"{path} is not valid JSON: {error}") from error
