"""The shapes of OpenAI's completion and chat replies, whole and streamed."""

import time
import uuid
from collections.abc import Iterable, Iterator
from typing import Any

from .sequence import Piece, Sequence

Document = dict[str, Any]


class Reply:
    def __init__(self, sequence: Sequence, model: str, chat: bool) -> None:
        self.sequence = sequence
        self.chat = chat
        self.envelope = {
            "id": f"{'chatcmpl' if chat else 'cmpl'}-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": model,
        }

    def whole(self, pieces: list[Piece]) -> Document:
        text = "".join(piece.text for piece in pieces)
        content = {"message": {"role": "assistant", "content": text}} if self.chat else {"text": text}
        return self.envelope | {
            "object": "chat.completion" if self.chat else "text_completion",
            "choices": [_choice(content, pieces[-1].finish_reason)],
            "usage": self._usage(),
        }

    def chunks(self, pieces: Iterable[Piece], include_usage: bool) -> Iterator[Document]:
        envelope = self.envelope | {"object": "chat.completion.chunk" if self.chat else "text_completion"}
        role = {"role": "assistant"}
        for piece in pieces:
            content = {"delta": role | {"content": piece.text}} if self.chat else {"text": piece.text}
            yield envelope | {"choices": [_choice(content, piece.finish_reason)]}
            role = {}
        if include_usage:
            yield envelope | {"choices": [], "usage": self._usage()}

    def _usage(self) -> Document:
        return {
            "prompt_tokens": len(self.sequence.prompt),
            "completion_tokens": len(self.sequence.output),
            "total_tokens": self.sequence.length,
        }


def error(status: int, message: str) -> Document:
    return {"error": {"message": message, "type": "invalid_request_error", "param": None, "code": status}}


def _choice(content: Document, finish_reason: str | None) -> Document:
    return {"index": 0, **content, "logprobs": None, "finish_reason": finish_reason}
