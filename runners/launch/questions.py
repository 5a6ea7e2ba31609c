"""The prompts that check an engine's answers, and the reader of a user's own."""

import csv
import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from core.checks import Checks
from core.errors import InputError
from core.text import decode

GREEDY_PROMPTS = (
    "Explain in one sentence why the sky is blue.",
    "Write a Python function that reverses a string.",
    "Continue this story: The lighthouse keeper found a key in the sand.",
    "What is 17 times 23? Show your working.",
    "Translate into French: The train leaves at noon.",
    "List five animals that live in the sea.",
    "Give a JSON object with the name and age of a made-up cat.",
    "Describe how to make a cup of tea.",
)
SHAPE = 'Give each a "prompt" and an "answer", as JSON lines, a JSON list or CSV columns.'


@dataclass(frozen=True)
class Question:
    prompt: str
    answers: tuple[str, ...]

    def accepts(self, reply: str) -> bool:
        """Any of the answers, in any letter case, but not as part of a longer word or number."""
        text = _plain(reply)
        return any(
            re.search(rf"(?<![a-z0-9])(?<!\d[.,]){re.escape(_plain(answer))}(?![a-z0-9]|[.,]\d)", text)
            for answer in self.answers
        )


# Easy enough for a very small model to be sure of, so that rounding flips none. No prompt holds its answer.
BUILT_IN = (
    Question("What is the capital of France?", ("Paris",)),
    Question("What is the capital of Japan?", ("Tokyo",)),
    Question("What is the capital of Italy?", ("Rome",)),
    Question("What is the capital of Egypt?", ("Cairo",)),
    Question("What is the largest planet in the solar system?", ("Jupiter",)),
    Question("What is the largest ocean on Earth?", ("Pacific",)),
    Question("What is the highest mountain on Earth?", ("Everest",)),
    Question("Who wrote Romeo and Juliet?", ("Shakespeare",)),
    Question("Who painted the Mona Lisa?", ("Leonardo", "Vinci")),
    Question("Who developed the theory of relativity?", ("Einstein",)),
    Question("What is the chemical symbol for gold?", ("Au",)),
    Question("What is the official language of Brazil?", ("Portuguese",)),
    Question("What is the currency of Japan?", ("yen",)),
    Question("In which country is the Taj Mahal?", ("India",)),
    Question("What is 2 + 2?", ("4", "four")),
    Question("In which year did the Second World War end?", ("1945",)),
)


def questions_for(checks: Checks) -> list[Question]:
    if checks.questions == 0:
        return []
    return (read_questions(checks.questions_file) if checks.questions_file else list(BUILT_IN))[
        : checks.questions
    ]


def read_questions(path: Path) -> list[Question]:
    try:
        text = decode(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read the questions in {path}: {error.strerror}.") from error
    try:
        rows = list(_rows(text))
    except (json.JSONDecodeError, csv.Error) as error:
        raise InputError(f"{path} is not JSON or CSV ({error}). {SHAPE}") from error
    questions = []
    for number, row in enumerate(rows, 1):
        if not (question := _question(row)):
            raise InputError(f"{path}: question {number} lacks a prompt or an answer. {SHAPE}")
        questions.append(question)
    if not questions:
        raise InputError(f"{path} holds no questions. {SHAPE}")
    return questions


def _rows(text: str) -> Iterator[object]:
    if not (content := text.strip()).startswith(("{", "[")):
        delimiter = max(",;\t", key=content.partition("\n")[0].count)
        rows = csv.DictReader(io.StringIO(content), delimiter=delimiter, skipinitialspace=True)
        yield from (row for row in rows if any(str(cell or "").strip() for cell in row.values()))
        return
    position = 0
    while start := re.compile(r"\S").search(text, position):
        found, position = json.JSONDecoder().raw_decode(text, start.start())
        yield from found if isinstance(found, list) else [found]


def _question(row: object) -> Question | None:
    # The CSV reader files cells beyond the header's under None, as when a prompt's comma is not quoted.
    if not isinstance(row, dict) or any(row.get(None) or []):
        return None
    fields = {str(key).strip().lower(): value for key, value in row.items()}
    prompt = fields.get("prompt", fields.get("question"))
    given = fields.get("answer", fields.get("answers"))
    listed = given if isinstance(given, list) else [given]
    answers = [str(answer).strip() for answer in listed if isinstance(answer, str | int | float)]
    if not isinstance(prompt, str) or not prompt.strip() or not any(answers):
        return None
    return Question(prompt.strip(), tuple(filter(None, answers)))


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())
