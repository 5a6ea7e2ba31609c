"""The names under which people record what was measured and when, as columns or as a tool's metadata."""

import re

from core.secrecy import SECRET_NAME

COMMITS = (
    *("commit", "sha", "commit_sha", "commit_id", "commit_hash", "git_sha", "git_commit", "git_hash"),
    *("git_rev", "build_commit", "hash", "revision", "rev"),
)
RELEASES = ("version", "tag", "release", "pr", "build", "build_id", "build_number")
TIMES = ("date", "datetime", "date_time", "timestamp", "time", "created_at", "commit_date", "run_date", "day")
ORDINALS = ("run", "run_id", "launch", "round", "index", "id")
CASES = ("series", "series_name", "suite", "benchmark", "test", "case", "scenario", "workload", "name")
PARAMETERS = (
    *("concurrency", "max_concurrency", "request_rate", "batch_size", "num_prompts", "threads", "gpus"),
    *("input_len", "output_len", "input_length", "output_length", "isl", "osl"),
    *("tp", "tp_size", "tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size"),
)
"""Numbers that were set, not measured."""
DIMENSIONS = (
    *("model", "model_id", "model_name", "engine", "framework", "backend", "dataset", "dataset_name"),
    *("dtype", "quantization", "quantisation", "gpu", "hardware", "device"),
)

_SHA = re.compile(r"[0-9a-f]{7,64}", re.IGNORECASE)
_PROSE = re.compile(r"(^|_)(prompts?|texts?|completions?|responses?|messages?|headers?|authorization)$")


def is_sha(text: str) -> bool:
    return bool(_SHA.fullmatch(text))


def is_private(key: str) -> bool:
    """Text under such a name may be a secret or a prompt, and is never kept."""
    return bool(SECRET_NAME.search(key) or _PROSE.search(key.lower()))
