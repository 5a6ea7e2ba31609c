"""One record of a data set, in any of the usual shapes, as prompts and their reference replies."""

import re
import unicodedata
from dataclasses import dataclass

from core.lengths import LONGEST
from core.numerals import MISSING
from core.table_layout import column_key
from runners.workloads.conversations import Message

PROMPT_KEYS = (
    "prompt",
    "prompts",
    "question",
    "instruction",
    "query",
    "text_input",
    "text",
    "input",
    "content",
)
REPLY_KEYS = ("completion", "response", "answer", "output")
LENGTH_KEYS = ("output_tokens", "max_tokens", "max_completion_tokens", "output_length", "output_tokens_count")
DIALOGUE_KEYS = ("conversations", "messages", "conversation", "turns")
SYSTEM_KEYS = ("system", "system_prompt")
ROLES = {"human": "user", "user": "user", "prompter": "user", "system": "system", "developer": "system"}


@dataclass(frozen=True, slots=True)
class Entry:
    exchanges: tuple[tuple[str, str], ...]
    """Each prompt with its reference reply, which may be empty."""
    context: tuple[Message, ...] = ()
    output_tokens: int | None = None

    @property
    def characters(self) -> int:
        """Roughly the memory that it takes."""
        texts = [*(str(said["content"]) for said in self.context), *sum(self.exchanges, ())]
        return 200 + sum(map(len, texts))


def to_entry(record: object, turns: int) -> Entry | None:
    """None for a record with nothing to ask. ValueError says what is wrong with a malformed one."""
    if isinstance(record, str):
        record = {"prompt": record}
    elif isinstance(record, list):
        record = {"messages": record}
    if not isinstance(record, dict):
        raise ValueError("an entry should be an object or a string")
    if isinstance(record.get("body"), dict):  # A line of an OpenAI batch file.
        record = record["body"]
    fields = {column_key(str(key)): value for key, value in record.items() if value is not None}
    said = [("system", _text(fields[key])) for key in SYSTEM_KEYS if fields.get(key)]
    length = _length(_first(fields, LENGTH_KEYS))
    if (dialogue := _first(fields, DIALOGUE_KEYS)) is not None and (
        isinstance(dialogue, list) or _first(fields, PROMPT_KEYS) is None
    ):
        if not isinstance(dialogue, list):
            raise ValueError("its messages should be a list")
        said += map(_message, dialogue)
        return _from_dialogue(said, turns, length, is_request="messages" in fields)
    if (prompt := _first(fields, PROMPT_KEYS)) is None:
        if any(column_key(str(key)) in (*PROMPT_KEYS, *DIALOGUE_KEYS) for key in record):
            return None
        found = ", ".join(map(repr, list(record)[:6])) or "none"
        raise ValueError(f'it has no "prompt", "messages" or "conversations". Its keys: {found}')
    if prompt is fields.get("instruction") and fields.get("input"):  # Alpaca splits its prompts in two.
        prompt = f"{_text(prompt)}\n\n{_text(fields['input'])}"
    reply = _first(fields, REPLY_KEYS)
    said += [("user", _text(prompt)), ("assistant", _text(reply) if isinstance(reply, str) else "")]
    return _from_dialogue(said, turns, length, is_request=False)


def _from_dialogue(
    said: list[tuple[str, str]], turns: int, length: int | None, is_request: bool
) -> Entry | None:
    """A single request is sent whole, up to its last question. A conversation starts at its first."""
    asked = [place for place, (role, text) in enumerate(said) if role == "user" and text.strip()]
    if not asked:
        return None
    whole = is_request and turns == 1
    asked = asked[-1:] if whole else asked[:turns]
    context = [
        {"role": role, "content": text}
        for role, text in said[: asked[0]]
        if text and (whole or role == "system")
    ]
    following = [*said[1:], ("", "")]
    exchanges = [(said[at][1], following[at][1] if following[at][0] == "assistant" else "") for at in asked]
    return Entry(tuple(exchanges), tuple(dict[str, object](message) for message in context), length)


def _first(fields: dict[str, object], keys: tuple[str, ...]) -> object:
    return next((fields[key] for key in keys if key in fields), None)


def _message(message: object) -> tuple[str, str]:
    if isinstance(message, str):
        return "user", _text(message)
    if isinstance(message, dict):
        fields = {str(key).lower(): value for key, value in message.items()}
        if role := _first(fields, ("role", "from")):
            content = _first(fields, ("content", "value", "text"))
            speaker = ROLES.get(
                unicodedata.normalize("NFKC", str(role)).strip().rstrip(".:").lower(), "assistant"
            )
            return speaker, _text("" if content is None else content)
    raise ValueError('each message needs "role" and "content", or "from" and "value"')


def _text(content: object) -> str:
    if isinstance(content, list) and all(isinstance(part, dict) and "text" in part for part in content):
        content = "\n".join(str(part["text"]) for part in content)
    if isinstance(content, list | dict):
        raise ValueError("only text can be sent, not images, audio or token ids")
    text = str(content)
    return text if text.isascii() else text.encode(errors="replace").decode()  # Half a surrogate pair.


def _length(written: object) -> int | None:
    if written is None or str(written).strip().lower() in (*MISSING, "nan"):
        return None
    if re.fullmatch(r"\d(\.\d+)?[eE]\+?0?\d", str(written)):  # A spreadsheet's 1.2E+03.
        written = f"{float(str(written)):.12g}"
    digits = re.fullmatch(r"\+?(\d+|\d{1,3}(?:[\s,.'\u2019]\d{3})+)(?:[.,]0{1,2})?", str(written).strip())
    tokens = int(re.sub(r"\D", "", digits[1])) if digits else 0
    if not 1 <= tokens <= LONGEST:
        raise ValueError(f"its output length should be a positive whole number, not {str(written)[:40]!r}")
    return tokens
