"""`paceline init`: write a commented configuration with a ready suite."""

import json
import secrets
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer
from jinja2 import Environment, StrictUndefined

from core.errors import InputError, did_you_mean
from paceline.configuration import DEFAULT, ConfigOption


@dataclass(frozen=True)
class Start:
    project: str
    repository: str
    branch: str
    model: str


MODEL = "Qwen/Qwen2.5-1.5B-Instruct"
STARTS = {
    "vllm": Start("vllm", "https://github.com/vllm-project/vllm", "main", MODEL),
    "llama.cpp": Start(
        "llama-cpp", "https://github.com/ggml-org/llama.cpp", "master", f"{MODEL}-GGUF:Q4_K_M"
    ),
    "sglang": Start("sglang", "https://github.com/sgl-project/sglang", "main", MODEL),
    "command": Start("my-engine", ".", "main", "my-model"),
}


def command(
    engine: Annotated[
        str, typer.Option(metavar="NAME", help="vllm, llama.cpp, sglang or command.")
    ] = "command",
    repository: Annotated[
        str | None, typer.Option(metavar="URL", help="A git URL or path. By default, the engine's own.")
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="A Hugging Face name or a path.")] = None,
    dataset: Annotated[Path | None, typer.Option(help="A ShareGPT file, for the chat case.")] = None,
    config: ConfigOption = DEFAULT,
) -> None:
    """Write a commented paceline.toml with a ready suite. An existing file is never replaced."""
    if engine not in STARTS:
        raise InputError(f'There is no engine "{engine}". {did_you_mean(engine, STARTS)}')
    if dataset and not dataset.is_file():
        raise InputError(f"--dataset: {dataset} is not a file.")
    text = render(engine, _anchored(repository), _anchored(model), dataset and dataset.absolute())
    try:
        content = text.encode()
        # The file holds the webhook's secret.
        config.touch(mode=0o600, exist_ok=False)
        config.write_bytes(content)
    except FileExistsError:
        raise InputError(f"{config} exists already. Move it away, or name another with --config.") from None
    except OSError as error:
        raise InputError(f"Cannot write {config}: {error.strerror}.") from None
    except UnicodeEncodeError:
        raise InputError("A name is not valid UTF-8, so it cannot go in a TOML file.") from None
    print(f"Wrote {config}. Read it through, then run `paceline check` and `paceline serve --runner`.")


def render(engine: str, repository: str | None, model: str | None, dataset: Path | None) -> str:
    start = STARTS[engine]
    model = model or start.model
    source = (files("paceline") / "templates" / "paceline.toml.jinja").read_text(encoding="utf-8")
    jinja = Environment(undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    return jinja.from_string(source).render(
        engine=engine,
        project=start.project,
        repository=repository or start.repository,
        branch=start.branch,
        model=model,
        quantisations=_quantisations(model),
        dataset=dataset,
        secret=secrets.token_hex(16),
        text=_toml_text,
    )


def _anchored(name: str | None) -> str | None:
    """A path must still lead to the same place from the configuration's folder, and from a runner's."""
    return str(Path(name).absolute()) if name and Path(name).exists() else name


def _quantisations(model: str) -> list[str]:
    """Only of the default model is it known which ones are published."""
    if model != STARTS["llama.cpp"].model:
        return [model]
    return [f"{model.partition(':')[0]}:{name}" for name in ("Q4_0", "Q4_K_M", "Q8_0")]


def _toml_text(value: object) -> str:
    return json.dumps(str(value), ensure_ascii=False).replace("\x7f", "\\u007f")
