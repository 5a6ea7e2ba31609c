"""A workload's requests as plain data."""

from dataclasses import dataclass

Message = dict[str, object]


@dataclass(frozen=True, slots=True)
class Request:
    """One turn. Those before it in its conversation, and their replies, are sent ahead of it."""

    prompt: str
    input_tokens: int
    """The prompt's own length, with its context but without earlier turns or the chat template."""
    output_tokens: int
    temperature: float = 0.0
    top_p: float = 1.0
    context: tuple[Message, ...] = ()
    """Messages that a data set puts before the prompt, such as a system message."""


Conversation = tuple[Request, ...]


def within_limits(
    turns: Conversation, max_prompt_tokens: int | None, max_context: int | None
) -> Conversation:
    """The turns before the first that, with its history, would pass a limit."""
    history = 0
    for number, turn in enumerate(turns):
        prompt = history + turn.input_tokens
        history = prompt + turn.output_tokens
        if prompt > (max_prompt_tokens or prompt) or history > (max_context or history):
            return turns[:number]
    return turns
