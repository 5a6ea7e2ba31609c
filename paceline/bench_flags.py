"""From `bench`'s flags to a workload, with errors that speak of flags."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from core.errors import InputError
from core.prose import capital, sentence
from core.workload import Workload


def make_workload(flags: Mapping[str, Any]) -> Workload:
    settings = {
        key: value for key, value in flags.items() if key in Workload.model_fields and value is not None
    }
    settings["headers"] = _headers(flags["header"] or ())
    settings["extra_body"] = _fields(flags["extra_body"] or "{}")
    try:
        return Workload.model_validate(settings)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        cause = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        if not error["loc"]:
            raise InputError(sentence(capital(as_flags(cause)))) from None
        name = str(error["loc"][0]).replace("headers", "header").replace("_", "-")
        raise InputError(f"--{name}: {cause}.") from None


def as_flags(message: str) -> str:
    """The same words serve a case's keys and these flags."""
    keys = [key for key in Workload.model_fields if "_" in key]
    keys += ["concurrency", "burstiness", "temperature", "(?<!a )rate"]
    return re.sub(rf"\b({'|'.join(keys)})\b", lambda key: f"--{key[0].replace('_', '-')}", message)


def _headers(written: Sequence[str]) -> dict[str, str]:
    parts = [re.split(r"[:=]", header, maxsplit=1) for header in written]
    if any(len(part) != 2 for part in parts):
        raise InputError("--header: write it like 'X-Tenant: blue'.")
    return {name.strip(): value.strip() for name, value in parts}


def _fields(written: str) -> object:
    try:
        fields = json.loads(written)
    except ValueError:
        fields = None
    if not isinstance(fields, dict):
        raise InputError("""--extra-body: it should be a JSON object, like '{"top_k": 40}'.""")
    return fields
