"""The engine's settings, as flags of the server and as keywords of `LLM`. The names are vLLM's."""

from argparse import ArgumentParser
from dataclasses import dataclass

from .errors import StartError

DTYPES = ("auto", "float32", "bfloat16", "float16")
CHOICES = {"dtype": DTYPES, "kv_cache_dtype": ("auto", "fp8"), "quantization": (None, "int8")}


@dataclass(frozen=True)
class EngineArgs:
    model: str = "random-tiny"
    max_num_seqs: int = 16
    max_model_len: int | None = None
    dtype: str = "auto"
    device: str = "auto"
    threads: int | None = None
    seed: int = 0
    max_num_batched_tokens: int = 2048
    """Of prompts in one step. It bounds the step's memory, and how long running replies stall."""
    enable_chunked_prefill: bool = False
    enable_prefix_caching: bool = False
    quantization: str | None = None
    kv_cache_dtype: str = "auto"

    def __post_init__(self) -> None:
        for name in ("max_num_seqs", "max_model_len", "threads", "max_num_batched_tokens"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise StartError(f"--{name.replace('_', '-')} must be at least 1, not {value}.")
        for name, valid in CHOICES.items():
            if (value := getattr(self, name)) not in valid:
                names = ", ".join(filter(None, valid))
                raise StartError(f"--{name.replace('_', '-')} must be one of {names}, not {value}.")

    @classmethod
    def add_cli_args(cls, parser: ArgumentParser) -> ArgumentParser:
        add = parser.add_argument
        add("--model", default=cls.model, help="a folder, a Hugging Face name, random-tiny or random-small")
        add("--max-num-seqs", type=int, default=cls.max_num_seqs, help="requests decoded at once")
        add("--max-model-len", type=int, help="most tokens in prompt and reply (default: the model's)")
        add("--dtype", choices=DTYPES, default=cls.dtype, help="auto is float32 on a CPU, 16 bits on a GPU")
        add("--device", default=cls.device, help="cpu, cuda or cuda:N (default: CUDA where present)")
        add("--threads", type=int, help="CPU threads for torch (default: one for each core)")
        add("--seed", type=int, default=cls.seed, help="seeds the requests that bring no seed")
        add(
            "--max-num-batched-tokens", type=int, default=cls.max_num_batched_tokens, help="of prompts a step"
        )
        add("--enable-chunked-prefill", action="store_true", help="spread a long prompt over several steps")
        add("--enable-prefix-caching", action="store_true", help="reuse what earlier prompts began with")
        add("--quantization", help="int8 stores the layers' weights in 8 bits")
        add("--kv-cache-dtype", default=cls.kv_cache_dtype, help="fp8 stores keys and values in 8 bits")
        return parser
