"""Reads the JSON body of a request, and says what is wrong with a bad one."""

import json
from typing import Any

from .chat_template import Message
from .errors import RequestError
from .sampling_params import SamplingParams
from .tokenizer import Tokenizer

Body = dict[str, Any]

KINDS = {int: "a whole number", float: "a number", bool: "true or false", str: "a string", dict: "an object"}
# Ignoring these would let a benchmark believe that it measured them. Each has its neutral value.
UNSUPPORTED: Body = {
    "n": 1,
    "best_of": 1,
    "echo": False,
    "logprobs": False,
    "logit_bias": {},
    "min_p": 0,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "repetition_penalty": 1,
    "response_format": {"type": "text"},
    "tools": [],
}


def parse_body(raw: bytes) -> Body:
    try:
        body = json.loads(raw)
    except (ValueError, RecursionError) as error:
        raise RequestError(f"The body is not valid JSON: {error}") from error
    if not isinstance(body, dict):
        raise RequestError("The body must be a JSON object.")
    return body


def read(body: Body, name: str, kind: type, default: Any) -> Any:
    value = body.get(name)
    if value is None:
        return default
    if type(value) is not kind and (kind, type(value)) != (float, int):
        raise RequestError(f"{name} must be {KINDS[kind]}, not {json.dumps(value)[:40]}.")
    return value


def read_params(body: Body, default_max_tokens: int | None) -> SamplingParams:
    for name, neutral in UNSUPPORTED.items():
        if body.get(name) not in (None, neutral):
            raise RequestError(f"This engine does not support {name}. Leave it out.")
    max_tokens = read(body, "max_tokens", int, default_max_tokens)
    stop = body.get("stop") or []
    return SamplingParams(
        max_tokens=read(body, "max_completion_tokens", int, max_tokens),
        min_tokens=read(body, "min_tokens", int, 0),
        ignore_eos=read(body, "ignore_eos", bool, False),
        temperature=read(body, "temperature", float, 1.0),
        top_p=read(body, "top_p", float, 1.0),
        top_k=read(body, "top_k", int, 0),
        seed=read(body, "seed", int, None),
        stop=stop if isinstance(stop, list) else [stop],
    )


def read_prompt(body: Body, tokenizer: Tokenizer) -> list[int]:
    prompt = body.get("prompt")
    if isinstance(prompt, list) and len(prompt) == 1 and isinstance(prompt[0], str | list):
        prompt = prompt[0]
    if isinstance(prompt, str):
        return tokenizer.encode(_valid_unicode(prompt), read(body, "add_special_tokens", bool, True))
    if isinstance(prompt, list) and all(type(token) is int for token in prompt):
        return prompt
    raise RequestError("prompt must be one string or one list of token ids.")


def read_conversation(body: Body, tokenizer: Tokenizer) -> list[int]:
    messages = body.get("messages")
    if not isinstance(messages, list) or not messages:
        raise RequestError("messages must be a list with at least one message.")
    return tokenizer.encode_chat(
        list(map(_message, messages)), read(body, "add_generation_prompt", bool, True)
    )


def read_tokens(body: Body, vocabulary: int) -> list[int]:
    tokens = body.get("tokens")
    if isinstance(tokens, list) and all(type(token) is int and 0 <= token < vocabulary for token in tokens):
        return tokens
    raise RequestError(f"tokens must be a list of token ids between 0 and {vocabulary - 1}.")


def _message(message: object) -> Message:
    match message:
        case {"role": str(role), "content": str(content)}:
            return {"role": _valid_unicode(role), "content": _valid_unicode(content)}
        case {"role": role, "content": list(parts)} if all(map(_is_text_part, parts)):
            return _message({"role": role, "content": "\n".join(part["text"] for part in parts)})
    raise RequestError("Each message must have a role, and content that is text.")


def _is_text_part(part: object) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)


def _valid_unicode(text: str) -> str:
    """JSON can spell half a surrogate pair, which no tokenizer takes."""
    return text.encode(errors="replace").decode()
