"""Comparing what two launches answered to the same greedy prompts."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from core.jobs import Answer


@dataclass(frozen=True)
class Difference:
    prompt: str
    index: int
    """Of the first token that differs, counted from 0."""
    before: str
    after: str
    """Empty on the side whose answer had already ended."""

    def describe(self) -> str:
        before, after = (_quote(token) if token else "the end" for token in (self.before, self.after))
        change = f"token {self.index + 1}: {before} became {after}"
        return f"The answer to {_quote(self.prompt)} differs from {change}."


def first_difference(before: Sequence[Answer], after: Sequence[Answer]) -> Difference | None:
    """Among the prompts that both answered. The same text, streamed in other pieces, is no difference."""
    later = {answer.prompt: answer.tokens for answer in after}
    for answer in before:
        tokens = later.get(answer.prompt)
        if tokens is None or "".join(tokens) == "".join(answer.tokens):
            continue
        offset = _shared_length("".join(answer.tokens), "".join(tokens))
        (old_index, old), (new_index, new) = _token_at(answer.tokens, offset), _token_at(tokens, offset)
        # A piece may hold several tokens, so the side with more pieces has the better count.
        return Difference(answer.prompt, max(old_index, new_index), old, new)
    return None


def is_deterministic(launches: Iterable[Sequence[Answer]]) -> bool | None:
    """Whether launches of one arm, with the same flags, agree. None until a prompt was answered twice."""
    replies: dict[str, list[str]] = {}
    for answers in launches:
        for answer in answers:
            replies.setdefault(answer.prompt, []).append("".join(answer.tokens))
    repeated = [texts for texts in replies.values() if len(texts) > 1]
    return all(len(set(texts)) == 1 for texts in repeated) if repeated else None


def _shared_length(one: str, other: str) -> int:
    unequal = (index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(unequal, min(len(one), len(other)))


def _token_at(tokens: Sequence[str], offset: int) -> tuple[int, str]:
    ends = accumulate(map(len, tokens))
    return next(((index, tokens[index]) for index, end in enumerate(ends) if end > offset), (len(tokens), ""))


def _quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
