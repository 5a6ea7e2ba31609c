"""Turns the line with which someone starts an engine today into an experiment's settings."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Dialect:
    engine: str
    start: str
    """A pattern for the words that start the server."""
    model_flags: tuple[str, ...]
    releases: dict[str, str]


DIALECTS = (
    Dialect(
        "vllm",
        r"(\S*/)?vllm serve|\S+ -m vllm\.entrypoints\.openai\.api_server",
        ("--model",),
        {"pip": "vllm=={version}"},
    ),
    Dialect(
        "llama.cpp",
        r"(\S*/)?llama-server",
        ("-m", "--model", "-hf", "-hfr", "--hf-repo"),
        {"conda": "llama.cpp={version}"},
    ),
    Dialect(
        "sglang",
        r"(\S*/)?sglang serve|\S+ -m sglang\.launch_server",
        ("--model-path", "--model"),
        {"pip": "sglang[all]=={version}"},
    ),
)
RUNNERS_OWN = ("--host", "--port", "--served-model-name", "--alias", "-a", "--api-key")
"""The runner decides where an engine listens, and under which name."""
RUNNERS_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")


def parse_serve_line(line: str) -> dict[str, Any]:
    try:
        words = shlex.split(re.sub(r"\\[ \t]*\n", " ", line).strip().removeprefix("$ "))
    except ValueError as error:
        raise ValueError(f"it cannot be split into words: {str(error).lower()}") from None
    if shell := next((word for word in words if re.match(r"[|&;]|\d?>|(\w+=)?\$[\w({]", word)), None):
        raise ValueError(f'no shell is used, so "{shell}" would reach the engine as it is. Leave it out')
    env = {}
    while words and (setting := re.fullmatch(r"(\w+)=(.*)", words[0], re.DOTALL)):
        env[setting[1]] = setting[2]
        words.pop(0)
    dialect, flags = _recognise(words)
    positional = flags.pop(0) if flags and not is_flag(flags[0]) else None
    model = value_of(flags, dialect.model_flags) or positional
    return {
        "engine": dialect.engine,
        **({"model": model} if model else {}),
        **dialect.releases,
        "flags": without(flags, (*dialect.model_flags, *RUNNERS_OWN)),
        "env": {name: value for name, value in env.items() if name not in RUNNERS_VARIABLES},
    }


def _recognise(words: list[str]) -> tuple[Dialect, list[str]]:
    for dialect in DIALECTS:
        for length in (1, 2, 3):
            if re.fullmatch(dialect.start, " ".join(words[:length])):
                return dialect, words[length:]
    raise ValueError(
        "it must start with vllm serve, llama-server or sglang serve. For another engine, set serve instead"
    )


def is_flag(word: str) -> bool:
    """A negative number is a value."""
    return bool(re.match(r"--?[A-Za-z]", word))


def flag_name(word: str) -> str:
    return word.partition("=")[0].replace("_", "-")


def value_of(flags: Sequence[str], names: Sequence[str]) -> str | None:
    for word, following in zip(flags, [*flags[1:], None], strict=False):
        if flag_name(word) in names:
            return word.partition("=")[2] or following
    return None


def without(flags: Sequence[str], names: Sequence[str]) -> list[str]:
    """Each of these flags goes with its values."""
    kept, dropping = [], False
    for word in flags:
        if is_flag(word):
            dropping = flag_name(word) in names
        if not dropping:
            kept.append(word)
    return kept
