"""Text to tokens and back: a Hugging Face tokenizer, or the built-in one of the random presets."""

import re
import string
from itertools import islice, product
from pathlib import Path
from typing import Protocol
from zlib import crc32

from .chat_template import ChatTemplate, Message
from .errors import StartError

CONSONANTS = "bdklmnrstvz"


class Tokenizer(Protocol):
    eos: list[int]

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]: ...

    def encode_chat(self, messages: list[Message], add_generation_prompt: bool = True) -> list[int]: ...

    def decode(self, tokens: list[int]) -> str: ...

    def decode_reply(self, tokens: list[int]) -> str:
        """Like `decode`, without the tokens that a reader should not see."""


class WordTokenizer:
    """A word or a mark is one token, as common ones are for real models, so prompts have familiar lengths.

    The vocabulary is made-up words, and any other word stands for one of them. Every token has text, so
    every step of a reply reaches the client.
    """

    def __init__(self, vocabulary: int) -> None:
        marks = ["</s>", "\n", *string.punctuation]
        words = (" " + "".join(letters) for letters in product(CONSONANTS, "aeiou", CONSONANTS))
        self.pieces = [*marks, *islice(words, vocabulary - len(marks))]
        self.ids = {piece: number for number, piece in enumerate(self.pieces)}
        self.word_ids = range(len(marks), vocabulary)
        self.eos = [self.ids["</s>"]]

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        return [self._id(piece) for piece in re.findall(r"</s>| ?\w{1,16}|\S|\n", text)]

    def _id(self, piece: str) -> int:
        return (
            self.ids[piece]
            if piece in self.ids
            else self.word_ids[crc32(piece.encode()) % len(self.word_ids)]
        )

    def encode_chat(self, messages: list[Message], add_generation_prompt: bool = True) -> list[int]:
        turns = "".join(f"{message['role']}: {message['content']}\n" for message in messages)
        return self.encode(turns + ("assistant:" if add_generation_prompt else ""))

    def decode(self, tokens: list[int]) -> str:
        return "".join([self.pieces[token] for token in tokens])

    def decode_reply(self, tokens: list[int]) -> str:
        return self.decode(tokens)


class HuggingFaceTokenizer:
    def __init__(self, folder: Path, template: ChatTemplate, eos: list[int]) -> None:
        import tokenizers

        path = folder / "tokenizer.json"
        try:
            self.backend = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # The library raises nothing narrower.
            raise StartError(f"Cannot read {path}: {error}. Download it again.") from error
        self.backend.no_truncation()
        self.backend.no_padding()
        self.template = template
        self.eos = eos

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        return list(self.backend.encode(text, add_special_tokens=add_special_tokens).ids)

    def encode_chat(self, messages: list[Message], add_generation_prompt: bool = True) -> list[int]:
        return self.encode(self.template.render(messages, add_generation_prompt), add_special_tokens=False)

    def decode(self, tokens: list[int]) -> str:
        return str(self.backend.decode(tokens, skip_special_tokens=False))

    def decode_reply(self, tokens: list[int]) -> str:
        return str(self.backend.decode(tokens, skip_special_tokens=True))
