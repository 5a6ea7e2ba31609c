"""Every engine that Paceline knows, by the name that a configuration uses."""

from engine_under_test import command, llama_cpp, sglang, vllm
from engine_under_test.adapter import Adapter

ADAPTERS: dict[str, Adapter] = {
    "command": command.ADAPTER,
    "llama.cpp": llama_cpp.ADAPTER,
    "sglang": sglang.ADAPTER,
    "vllm": vllm.ADAPTER,
}
