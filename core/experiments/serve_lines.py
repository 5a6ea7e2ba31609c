"""Turns the line with which someone starts an engine today into an experiment's settings."""

import re
import shlex
from typing import Any

from core.experiments.engine_flags import is_flag, value_of, without
from core.known_engines import KNOWN_ENGINES, ServeLine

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
    engine, usual, flags = _recognise(words)
    positional = flags.pop(0) if flags and not is_flag(flags[0]) else None
    model = value_of(flags, usual.model_flags) or positional
    return {
        "engine": engine,
        **({"model": model} if model else {}),
        **usual.releases,
        "flags": without(flags, (*usual.model_flags, *RUNNERS_OWN)),
        "env": {name: value for name, value in env.items() if name not in RUNNERS_VARIABLES},
    }


def _recognise(words: list[str]) -> tuple[str, ServeLine, list[str]]:
    """The engine's name, its way to start, and the words that follow."""
    known = {name: engine.serve_line for name, engine in KNOWN_ENGINES.items() if engine.serve_line}
    unplaced = [words[0].rpartition("/")[2], *words[1:]] if words else []
    for name, usual in known.items():
        program = usual.program.split()
        if unplaced[: len(program)] == program:
            return name, usual, words[len(program) :]
        if words[1:3] == ["-m", usual.module]:
            return name, usual, words[3:]
    *some, last = (usual.program for usual in known.values())
    raise ValueError(f"it must start with {', '.join(some)} or {last}. For another engine, set serve instead")
