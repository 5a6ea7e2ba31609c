"""llama.cpp's `llama-bench`: a result for each row, named as the tool names its tests (`pp512`, `tg128`)."""

import re
from collections import defaultdict
from collections.abc import Iterator

from core.dates import read_time
from core.imports import Result
from runners.readers.formats.llama_bench_rows import TEST_FIELDS, BenchRow, recognises, rows
from runners.readers.kinds import FileFormat
from runners.readers.readings import case_name, facts, last_part, result_of
from runners.readers.saved import Saved
from runners.readers.vocabulary import is_sha

MEASURED = {"test_time", "avg_ns", "stddev_ns", "avg_ts", "stddev_ts", "samples_ns", "samples_ts"}
MODEL = {"model_filename", "model_type", "model_size", "model_n_params", "size", "params"}
HARDWARE = {"cpu_info": "cpu", "gpu_info": "gpu", "backends": "backends"}
OFF = ("0", "false", "off")
DEFAULTS = {
    "flash_attn": (*OFF, "-1", "auto"),
    "type_k": ("f16",),
    "type_v": ("f16",),
    "n_batch": ("512", "2048"),
    "n_ubatch": ("512",),
    "n_gpu_layers": ("99", "999", "-1"),
    "n_cpu_moe": OFF,
    "split_mode": ("layer", "1"),
    "no_kv_offload": OFF,
    "embeddings": OFF,
}
"""The defaults of every version. Any other value was chosen, and makes another workload."""


def _read(saved: Saved) -> Iterator[Result]:
    found = [(row, _settings(row)) for row in rows(saved)]
    # A file that is appended to holds many builds, whose defaults differ.
    groups = defaultdict(list)
    for row, settings in found:
        groups[_group(settings, saved)].append((row.test, settings))
    swept = {group: _swept(members) for group, members in groups.items()}
    for row, settings in found:
        group = _group(settings, saved)
        chosen = (
            []
            if saved.in_case
            else [k for k, v in DEFAULTS.items() if settings.get(k, v[0]).lower() not in v]
        )
        named = {key: settings.get(key) for key in [*chosen, *swept[group]]}
        yield _result(case_name(group[1], row.test, **named), row, settings)


def _settings(row: BenchRow) -> dict[str, str]:
    settings = facts({key: each for key, each in row.fields.items() if key not in {*MEASURED, *TEST_FIELDS}})
    if "model_filename" in settings:
        settings["model_filename"] = last_part(settings["model_filename"])
    return settings


def _group(settings: dict[str, str], saved: Saved) -> tuple[str, str]:
    """The build, and the model as it stands in a name."""
    model = re.sub(r"(-\d{5}-of-\d{5}|\.gguf)+$", "", settings.get("model_filename", ""))
    return settings.get("build_commit", ""), "" if saved.in_case else model or settings.get("model_type", "")


def _swept(members: list[tuple[str, dict[str, str]]]) -> list[str]:
    """The settings that differ between rows of one test. Of those that describe the model, one is enough."""
    if len({test for test, _ in members}) == len(members):
        return []
    keys = sorted({key for _, settings in members for key in settings})
    differing = [key for key in keys if len({settings.get(key) for _, settings in members}) > 1]
    model = [key for key in ("model_filename", "model_type", "size") if key in differing][:1]
    return model + [key for key in differing if key not in MODEL]


def _result(case: str, row: BenchRow, settings: dict[str, str]) -> Result:
    kind = "total" if row.prompt and row.generated else "input" if row.prompt else "output"
    has_speed = 0 < row.tokens_per_s < float("inf")
    commit = settings.get("build_commit", "")
    return result_of(
        case,
        [(f"{kind}_tokens_per_s", row.tokens_per_s, "tokens/s")] * has_speed,
        commit=commit if is_sha(commit) else None,
        time=read_time(row.fields.get("test_time")),
        line=row.line,
        reason=None if has_speed else "llama-bench gave no speed for this test.",
        counts={"input_tokens": row.prompt, "output_tokens": row.generated},
        conditions={name: settings[key] for key, name in HARDWARE.items() if key in settings},
        # A setting that the command leaves out is the commit's default, so none of these is a condition.
        details={key: each for key, each in settings.items() if key not in HARDWARE},
    )


FORMATS = [FileFormat("llama-bench", recognises, _read)]
