"""Renders a conversation with the Jinja template that comes with a model."""

import time
from pathlib import Path
from typing import Any, NoReturn

from .errors import RequestError, StartError

Message = dict[str, str]


class ChatTemplate:
    def __init__(self, folder: Path, tokenizer_config: dict[str, Any]) -> None:
        from jinja2 import TemplateError
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        file = folder / "chat_template.jinja"
        source = file.read_text("utf-8") if file.exists() else tokenizer_config.get("chat_template")
        if isinstance(source, list):
            source = {entry["name"]: entry["template"] for entry in source}.get("default")
        variables = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in tokenizer_config.items()
            if name.endswith("_token") and token
        }
        variables |= {"raise_exception": _refuse, "strftime_now": time.strftime, "tools": None}
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        try:
            self.template = environment.from_string(source, variables) if source else None
        except TemplateError as error:
            raise StartError(f"The chat template in {folder} is not valid Jinja: {error}") from error

    def render(self, messages: list[Message], add_generation_prompt: bool) -> str:
        from jinja2 import TemplateError

        if self.template is None:
            raise RequestError("This model has no chat template. Use /v1/completions.")
        try:
            return self.template.render(messages=messages, add_generation_prompt=add_generation_prompt)
        except TemplateError as error:
            _refuse(str(error))


def _refuse(reason: str) -> NoReturn:
    raise RequestError(f"The model's chat template refuses these messages: {reason}")
