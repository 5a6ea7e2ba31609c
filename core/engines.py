"""The settings that say how to get, build and launch an engine."""

from typing import Literal

from core.settings import Seconds, Settings


class Engine(Settings):
    engine: Literal["command", "llama.cpp", "sglang", "vllm"]
    model: str
    build: list[list[str]] = []
    serve: list[str] = []
    flags: list[str] = []
    env: dict[str, str] = {}
    build_flags: list[str] = []
    build_timeout: Seconds = 4 * 3600
    start_timeout: Seconds = 900
