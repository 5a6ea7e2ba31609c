"""`paceline init`: write a commented configuration with a ready suite."""

import json
import secrets
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer
from jinja2 import Environment, StrictUndefined

from core.errors import InputError, did_you_mean
from engine_under_test.adapter import Adapter
from engine_under_test.adapters import ADAPTERS
from paceline.configuration import DEFAULT, ConfigOption
from paceline.flags import flag

MODEL = "Qwen/Qwen2.5-1.5B-Instruct"
GGUF_MODEL = f"{MODEL}-GGUF:Q4_K_M"


def command(
    engine: Annotated[str, typer.Option(metavar="NAME", help=f"One of {', '.join(ADAPTERS)}.")] = "command",
    repository: Annotated[str | None, flag("URL", "A git URL or path. By default, the engine's own.")] = None,
    model: Annotated[str | None, flag("NAME", "A Hugging Face name or a path.")] = None,
    dataset: Annotated[Path | None, flag("FILE", "A ShareGPT file, for the chat case.")] = None,
    config: ConfigOption = DEFAULT,
) -> None:
    """Write a commented paceline.toml with a ready suite. An existing file is never replaced."""
    if engine not in ADAPTERS:
        raise InputError(f'There is no engine "{engine}". {did_you_mean(engine, ADAPTERS)}')
    if dataset and not dataset.is_file():
        raise InputError(f"--dataset: {dataset} is not a file.")
    text = render(ADAPTERS[engine], _anchored(repository), _anchored(model), dataset and dataset.absolute())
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


def render(adapter: Adapter, repository: str | None, model: str | None, dataset: Path | None) -> str:
    model = model or ("my-model" if not adapter.serve else GGUF_MODEL if adapter.gguf else MODEL)
    source = (files("paceline") / "templates" / "paceline.toml.jinja").read_text(encoding="utf-8")
    jinja = Environment(undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    return jinja.from_string(source).render(
        engine=adapter.name,
        adapter=adapter,
        project=adapter.name.replace(".", "-") if adapter.serve else "my-engine",
        repository=repository or adapter.repository,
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
    if model != GGUF_MODEL:
        return [model]
    return [f"{model.partition(':')[0]}:{name}" for name in ("Q4_0", "Q4_K_M", "Q8_0")]


def _toml_text(value: object) -> str:
    return json.dumps(str(value), ensure_ascii=False).replace("\x7f", "\\u007f")
