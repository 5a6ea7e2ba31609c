"""Any OpenAI-compatible server, built and launched by the user's own commands."""

from engine_under_test import llama_cpp, sglang, vllm
from engine_under_test.adapter import Adapter

# The command often starts one of the known engines, so their warnings and privacy settings apply.
ADAPTER = Adapter(
    inspect=lambda get, log: llama_cpp.build_type_in_log(log),
    env={**vllm.NO_TELEMETRY},
    log_warnings={
        **llama_cpp.ADAPTER.log_warnings,
        **sglang.ADAPTER.log_warnings,
        **vllm.ADAPTER.log_warnings,
    },
    counters={**llama_cpp.ADAPTER.counters, **sglang.ADAPTER.counters, **vllm.ADAPTER.counters},
)
