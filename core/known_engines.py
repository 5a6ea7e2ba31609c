"""The engines that a configuration may name, with the little that a tracker must know of each.

How to build and launch one is in its adapter, in `engine_under_test/`, which only runners import.
"""

from dataclasses import dataclass

DOCUMENTATION = ("*.md", "*.rst", "docs/*", ".github/*", "LICENSE", "CODEOWNERS")


@dataclass(frozen=True)
class ServeLine:
    """How people start an engine by hand."""

    program: str
    module: str | None
    """The same, as `python -m MODULE`."""
    model_flags: tuple[str, ...]
    releases: dict[str, str]
    """The setting that installs a release."""


@dataclass(frozen=True)
class KnownEngine:
    ignored_paths: tuple[str, ...] = ()
    """Files that have no bearing on speed, beside the documentation."""
    serve_line: ServeLine | None = None


KNOWN_ENGINES = {
    "vllm": KnownEngine(
        (".buildkite/*", "benchmarks/*", "docker/*", "examples/*", "tests/*"),
        ServeLine(
            "vllm serve", "vllm.entrypoints.openai.api_server", ("--model",), {"pip": "vllm=={version}"}
        ),
    ),
    "llama.cpp": KnownEngine(
        (".devops/*", "ci/*", "media/*", "tests/*", "gguf-py/*", "convert*.py", "flake.*"),
        ServeLine(
            "llama-server",
            None,
            ("-m", "--model", "-hf", "-hfr", "--hf-repo"),
            {"conda": "llama.cpp={version}"},
        ),
    ),
    "sglang": KnownEngine(
        ("assets/*", "benchmark/*", "docker/*", "examples/*", "test/*"),
        ServeLine(
            "sglang serve",
            "sglang.launch_server",
            ("--model-path", "--model"),
            {"pip": "sglang[all]=={version}"},
        ),
    ),
    "command": KnownEngine(),
}
